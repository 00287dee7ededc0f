#include "interpose/sycl/built_in_runtime.h"

#include <elf.h>

#include <algorithm>
#include <charconv>
#include <map>
#include <mutex>

#include "interpose/kernels/binary.h"
#include "interpose/kernels/code_files.h"
#include "interpose/loader/hook.h"
#include "interpose/sycl/runtime.h"

namespace whyhang::interpose::sycl {
namespace {

// A lock, and then a pointer to the object that holds the table.
constexpr std::string_view kContext = "_ZN15AtomicSingletonIN6ur_lib9context_tEE8instanceE";
constexpr std::size_t kWordsOfContext = 253;
// Its name spells the parameters that the hook reads.
constexpr std::string_view kKnownLaunch =
    "_ZN9ur_loader32urEnqueueKernelLaunchWithArgsExpEP18ur_queue_handle_t_P19ur_kernel_handle_t_jPKmS5_S5_jPK30ur_exp_"
    "kernel_arg_properties_tPK33ur_kernel_launch_ext_properties_tjPKP18ur_event_handle_t_PSD_";

using Symbols = std::map<std::string, std::uintptr_t, std::less<>>;
Symbols* symbols_being_read = nullptr;

std::optional<CodeFile> read_symbols(std::string_view file, const CodeFile& /*in_place*/) {
  std::string_view table;
  std::string_view names;
  for (const Section& section : sections_of(file)) {
    if (section.name == ".symtab") table = section.bytes;
    if (section.name == ".strtab") names = section.bytes;
  }
  for (std::size_t offset = 0; offset < table.size(); offset += sizeof(Elf64_Sym)) {
    const auto symbol = read_at<Elf64_Sym>(table, offset);
    const std::string_view name = text_at(names, symbol.st_name);
    if (symbol.st_value != 0 && name.find("ur") != std::string_view::npos)
      symbols_being_read->emplace(name, symbol.st_value);
  }
  return std::nullopt;
}

// "urEventWait" for `_ZN9ur_loader11urEventWaitE...`: the last of its nested names.
std::string function_in(std::string_view mangled) {
  std::string_view name;
  for (std::string_view rest = mangled.starts_with("_ZN") ? mangled.substr(3) : ""; !rest.empty();) {
    std::size_t length = 0;
    const auto [end, error] = std::from_chars(rest.begin(), rest.end(), length);
    if (error != std::errc{}) break;
    rest.remove_prefix(end - rest.begin());
    name = rest.substr(0, length);
    rest.remove_prefix(name.size());
  }
  return std::string(name);
}

void hook_table_of(const LoadedObject& libsycl) {
  Symbols symbols;
  symbols_being_read = &symbols;
  read_code_file(libsycl.path.c_str(), read_symbols);
  const auto address_of = [&](std::string_view name) {
    const auto found = symbols.find(name);
    return found == symbols.end() ? nullptr : reinterpret_cast<void*>(libsycl.bias + found->second);
  };
  std::vector<std::pair<void**, Hook*>> entries;
  void** table = symbols.contains(kKnownLaunch) && symbols.contains(kContext)
                     ? static_cast<void***>(address_of(kContext))[1]
                     : nullptr;
  for (void*& entry : std::span(table, table == nullptr ? 0 : kWordsOfContext)) {
    const auto symbol = std::ranges::find(symbols, reinterpret_cast<std::uintptr_t>(entry) - libsycl.bias,
                                          &Symbols::value_type::second);
    const std::string function = symbol == symbols.end() ? "" : function_in(symbol->first);
    if (Hook* hook = Hook::named(function.c_str(), hash_of_symbol(function.c_str())))
      entries.emplace_back(&entry, hook);
  }
  const bool sees_launches = std::ranges::any_of(
      entries, [](const auto& entry) { return entry.second->symbol() == function_in(kKnownLaunch); });
  if (!Runtime::adopt_built_in(libsycl, sees_launches ? Runtime::Find(address_of) : nullptr)) return;
  for (const auto& [place, hook] : entries) trace::store(*place, hook->entry_for(*place));
}

}  // namespace

void hook_built_in_runtime(const void* inside_libsycl) {
  static std::once_flag once;
  std::call_once(once, [&] {
    const LoadedObject libsycl = object_at(inside_libsycl).value_or(LoadedObject{});
    const auto is_loader = [](const std::string& name) { return name.starts_with("libur_loader."); };
    if (libsycl.soname.starts_with("libsycl.") && std::ranges::none_of(libsycl.needed, is_loader))
      hook_table_of(libsycl);
  });
}

}  // namespace whyhang::interpose::sycl
