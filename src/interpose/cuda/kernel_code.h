// The code of the job's kernels: each module is saved beside the traces once, under the hash of its contents.
#pragma once

#include <string>
#include <string_view>

namespace whyhang::interpose::cuda {

void keep_code(std::string_view cubin);
// The file, from the trace folder, of the latest module that defines a kernel of this name. Empty if none was seen.
std::string code_of(std::string_view kernel);

}  // namespace whyhang::interpose::cuda
