#include "analyzer/source/native_symbols.h"

#include <cxxabi.h>

#include <cstdlib>
#include <memory>
#include <string_view>

namespace whyhang {

std::string demangle(const std::string& symbol) {
  if (!symbol.starts_with("_Z")) return symbol;  // a C name such as `f` would read as a type
  // SYCL names a kernel by the type of its functor.
  constexpr std::string_view kTypeName = "_ZTS";
  const char* mangled = symbol.c_str() + (symbol.starts_with(kTypeName) ? kTypeName.size() : 0);
  const std::unique_ptr<char, void (*)(void*)> name(abi::__cxa_demangle(mangled, nullptr, nullptr, nullptr), std::free);
  return name ? name.get() : symbol;
}

}  // namespace whyhang
