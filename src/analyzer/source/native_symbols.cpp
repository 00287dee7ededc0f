#include "analyzer/source/native_symbols.h"

#include <cxxabi.h>
#include <elfutils/libdwfl.h>
#include <fmt/format.h>

#include <cstdlib>
#include <map>
#include <memory>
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
  ObjectFile(const std::string& path, const Job& job) {
    if (session_ && is_unchanged_file(path, job.started_unix_time_ns)) {
      module_ = dwfl_report_elf(session_.get(), path.c_str(), path.c_str(), -1, 0, true);
      dwfl_report_end(session_.get(), nullptr, nullptr);
    }
  }

  std::string name(const Frame& frame) const {
    const char* symbol = module_ == nullptr ? nullptr : dwfl_module_addrname(module_, frame.position);
    if (symbol == nullptr) return fmt::format("{}+{:#x}", base_name(frame.file), frame.position);
    int line = 0;
    Dwfl_Line* row = dwfl_module_getsrc(module_, frame.position);
    const char* source = row == nullptr ? nullptr : dwfl_lineinfo(row, nullptr, &line, nullptr, nullptr, nullptr);
    return source == nullptr ? fmt::format("{} ({})", without_arguments(symbol), base_name(frame.file))
                             : fmt::format("{} ({}:{})", without_arguments(symbol), base_name(source), line);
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

std::vector<std::string> name_native_frames(const Stack& stack, const Job& job) {
  std::map<std::string_view, ObjectFile> files;
  std::vector<std::string> names;
  for (const Frame& frame : stack.frames) {
    if (frame.kind == trace::FrameKind::native)
      names.push_back(
          files.try_emplace(frame.file, job.root_folder + std::string(frame.file), job).first->second.name(frame));
  }
  return names;
}

}  // namespace whyhang
