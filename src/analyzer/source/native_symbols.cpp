#include "analyzer/source/native_symbols.h"

#include <cxxabi.h>
#include <dwarf.h>
#include <elfutils/libdwfl.h>
#include <fmt/format.h>

#include <cstdlib>
#include <filesystem>
#include <map>
#include <memory>
#include <mutex>
#include <string_view>

#include "analyzer/source/source_lines.h"

namespace whyhang {
namespace {

std::string without_arguments(const char* symbol) {
  constexpr std::size_t kLongestFunctionName = 100;
  std::string name = demangle(symbol);
  constexpr std::string_view kAnonymous = "(anonymous namespace)::";
  for (std::size_t place = 0; (place = name.find(kAnonymous)) != std::string::npos;)
    name.erase(place, kAnonymous.size());
  return name.substr(0, std::min(name.find_first_of("(@"), kLongestFunctionName));
}

class ObjectFile {
 public:
  ObjectFile(const std::string& path, std::uint64_t started_unix_time_ns) {
    if (session_ && is_unchanged_file(path, started_unix_time_ns)) {
      module_ = dwfl_report_elf(session_.get(), path.c_str(), path.c_str(), -1, 0, true);
      dwfl_report_end(session_.get(), nullptr, nullptr);
    }
  }

  struct Line {
    std::string function;
    std::string file;
    int number = 0;
  };

  Line line_at(std::uint64_t address) const {
    const char* symbol = module_ == nullptr ? nullptr : dwfl_module_addrname(module_, address);
    if (symbol == nullptr) return {};
    Line line{without_arguments(symbol)};
    // Clang writes no index of addresses, which dwfl_module_getsrc needs.
    Dwarf_Addr bias = 0;
    for (Dwarf_Die* unit = nullptr; (unit = dwfl_module_nextcu(module_, unit, &bias)) != nullptr;) {
      Dwarf_Line* row = dwarf_haspc(unit, address - bias) == 1 ? dwarf_getsrc_die(unit, address - bias) : nullptr;
      const char* source = row == nullptr ? nullptr : dwarf_linesrc(row, nullptr, nullptr);
      if (source == nullptr || dwarf_lineno(row, &line.number) != 0) continue;
      Dwarf_Attribute attribute{};
      const char* folder = dwarf_formstring(dwarf_attr(unit, DW_AT_comp_dir, &attribute));
      line.file = (std::filesystem::path(folder == nullptr ? "" : folder) / source).lexically_normal();
      break;
    }
    return line;
  }

  std::string name(const Frame& frame) const {
    const Line line = line_at(frame.position);
    if (line.function.empty()) return fmt::format("{}+{:#x}", base_name(frame.file), frame.position);
    return line.file.empty() ? fmt::format("{} ({})", line.function, base_name(frame.file))
                             : fmt::format("{} ({}:{})", line.function, base_name(line.file), line.number);
  }

 private:
  // The standard search for debug files may go to the network.
  static constexpr Dwfl_Callbacks kCallbacks{.find_debuginfo = [](Dwfl_Module*, void**, const char*, Dwarf_Addr,
                                                                  const char*, const char*, GElf_Word,
                                                                  char**) { return -1; }};

  std::unique_ptr<Dwfl, void (*)(Dwfl*)> session_{dwfl_begin(&kCallbacks), dwfl_end};
  Dwfl_Module* module_ = nullptr;
};

}  // namespace

std::string demangle(const std::string& symbol) {
  if (!symbol.starts_with("_Z")) return symbol;  // a C name such as `f` would read as a type
  // SYCL names a kernel by the type of its functor.
  constexpr std::string_view kTypeName = "_ZTS";
  const char* mangled = symbol.c_str() + (symbol.starts_with(kTypeName) ? kTypeName.size() : 0);
  const std::unique_ptr<char, void (*)(void*)> name(abi::__cxa_demangle(mangled, nullptr, nullptr, nullptr), std::free);
  return name ? name.get() : symbol;
}

// All ranks have the same sites, and a watcher reads them again and again.
const Site* find_native_site(std::string_view object, std::uint64_t address, std::uint64_t started_unix_time_ns,
                             Job& job) {
  static std::mutex mutex;
  static std::map<std::tuple<std::string, std::filesystem::file_time_type, std::uint64_t>, ObjectFile::Line> known;
  const std::string path(object);
  ObjectFile::Line line;
  if (std::error_code error; is_unchanged_file(path, started_unix_time_ns)) {
    const std::scoped_lock lock(mutex);
    const auto [place, is_new] = known.try_emplace({path, std::filesystem::last_write_time(path, error), address});
    if (is_new) place->second = ObjectFile(path, started_unix_time_ns).line_at(address);
    line = place->second;
  }
  if (line.file.empty()) line = {line.function, fmt::format("{}+{:#x}", object, address)};
  return job.keep(Site{job.keep(line.file), job.keep(line.function), static_cast<std::uint32_t>(line.number)});
}

std::vector<std::string> name_native_frames(const Stack& stack, const Job& job) {
  std::map<std::string_view, ObjectFile> files;
  std::vector<std::string> names;
  for (const Frame& frame : stack.frames) {
    if (frame.kind == trace::FrameKind::native)
      names.push_back(files.try_emplace(frame.file, job.root_folder + std::string(frame.file), job.started_unix_time_ns)
                          .first->second.name(frame));
  }
  return names;
}

}  // namespace whyhang
