#pragma once

#include <filesystem>
#include <vector>

namespace whyhang::barrier {

// The files in a folder and below it that may hold device code, such as in the cache of Triton or of CuTe DSL. A cubin
// is left out if its PTX lies beside it, or the other way round. Throws InputError.
std::vector<std::filesystem::path> files_of_code_in(const std::filesystem::path& folder, bool prefers_machine_code);

}  // namespace whyhang::barrier
