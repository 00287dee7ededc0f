// From oneAPI 2026.2 on, the Unified Runtime is inside libsycl, which exports none of it. Each call still goes through
// the runtime's table of functions, which is there for layers such as its own tracing. libsycl's symbol table says
// where that table is and what each entry leads to, so the hooks can take their entries' places.
#pragma once

namespace whyhang::interpose::sycl {

// Does nothing for a libsycl that uses libur_loader.
void hook_built_in_runtime(const void* inside_libsycl);

}  // namespace whyhang::interpose::sycl
