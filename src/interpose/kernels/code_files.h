// The files that hold the code of the job's kernels. Each module is saved beside the traces once, under the hash of its
// contents.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "trace/writer.h"

namespace whyhang::interpose {

// More than this is left where it is, if it has a file.
inline constexpr std::size_t kLargestCopiedCode = 32U << 20U;

// As in trace::KernelCodeEntry. The path is empty if there is no code.
struct CodeFile {
  std::string path;
  std::uint64_t modified_unix_time_ns = 0;
};

CodeFile save_code(std::string_view bytes, std::string_view extension);

// Which saved module defines a kernel of some name, for when nothing else ties the two. The latest wins.
void note_definitions(std::span<const std::string_view> kernels, const CodeFile& module);
CodeFile module_that_defines(std::string_view kernel);

// Decides what to keep of a file, given its bytes and the file as it stands. Nothing if it has no device code.
using CodeReader = std::optional<CodeFile>(std::string_view bytes, const CodeFile& in_place);
CodeFile read_code_file(const char* path, CodeReader* read);
// Compilers put a kernel's code beside the host code that launches it. So this takes the nearest program or library on
// the calling thread's stack that has device code, other than those whose name starts with one of `runtimes`.
CodeFile code_of_caller(CodeReader* read, std::span<const std::string_view> runtimes);

// One entry for each distinct kernel.
trace::Ref record_kernel(trace::Writer& writer, std::string_view name, const CodeFile& module,
                         const CodeFile& readable);

}  // namespace whyhang::interpose
