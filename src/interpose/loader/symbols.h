// Finds the job's own definition of a symbol. No search leaves an error for the job's dlerror().
#pragma once

#include <string>
#include <string_view>

namespace whyhang::interpose {

using Dlsym = void*(void* handle, const char* symbol);

// The C library's own, which no preloaded library has wrapped.
Dlsym* system_dlsym();

// Another copy of this library counts too: two copies that forwarded to each other would never return.
bool is_a_hook(const void* address);

// Looks in every loaded object, whatever its scope, trying those whose path contains `library` first.
void* find_real_symbol(const char* symbol, std::string_view library);

// What the loader would find for the code at `caller` if this library were not there. `version` may be empty.
void* find_in_scope_of(const void* caller, const char* symbol, const std::string& version = {});

// What a call of the symbol that returns to `caller` would have reached if this library were not there.
void* find_callee(const void* caller, const char* symbol, std::string_view library);

// The definition in the same copy of the library as the function at `neighbour`.
void* find_beside(const void* neighbour, const char* symbol, std::string_view library);

}  // namespace whyhang::interpose
