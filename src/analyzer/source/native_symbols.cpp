#include "analyzer/source/native_symbols.h"

#include <cxxabi.h>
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
    Dwfl_Line* row = dwfl_module_getsrc(module_, address);
    const char* source =
        row == nullptr ? nullptr : dwfl_lineinfo(row, nullptr, &line.number, nullptr, nullptr, nullptr);
    const char* folder = source == nullptr ? nullptr : dwfl_line_comp_dir(row);
    if (source != nullptr)
      line.file = (std::filesystem::path(folder == nullptr ? "" : folder) / source).lexically_normal();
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
  static std::map<std::pair<std::string, std::filesystem::file_time_type>, ObjectFile> files;
  const std::string path(object);
  ObjectFile::Line line;
  if (std::error_code error; is_unchanged_file(path, started_unix_time_ns)) {
    const std::scoped_lock lock(mutex);
    const auto known =
        files.try_emplace({path, std::filesystem::last_write_time(path, error)}, path, started_unix_time_ns);
    line = known.first->second.line_at(address);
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
