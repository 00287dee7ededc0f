#include "analyzer/barrier/files.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "analyzer/barrier/ir/request.h"

namespace whyhang::barrier {
namespace {

constexpr std::size_t kMaxEntriesInFolder = 500'000;
constexpr std::size_t kMaxFilesOfCode = 40'000;

bool may_hold_code(const std::filesystem::path& file) {
  constexpr std::array<std::string_view, 8> kEndings{".ptx", ".cubin", ".fatbin", ".spv", ".mlir", ".o", ".a", ".so"};
  return std::ranges::count(kEndings, file.extension().string()) > 0 ||
         file.stem().string().find(".so") != std::string::npos;
}

}  // namespace

std::vector<std::filesystem::path> files_of_code_in(const std::filesystem::path& folder, bool prefers_machine_code) {
  std::set<std::filesystem::path> files;
  std::size_t entries = 0;
  try {
    for (const auto& entry : std::filesystem::recursive_directory_iterator(folder)) {
      if (may_hold_code(entry.path()) && !entry.is_symlink() && entry.is_regular_file()) files.insert(entry.path());
      if (++entries > kMaxEntriesInFolder || files.size() > kMaxFilesOfCode) {
        throw InputError(fmt::format("{} has over {} entries, or over {} files of code; give a folder within it",
                                     folder.string(), kMaxEntriesInFolder, kMaxFilesOfCode));
      }
    }
  } catch (const std::filesystem::filesystem_error& error) {
    throw InputError(
        fmt::format("cannot list {}: {}; give a folder that you may read", folder.string(), error.code().message()));
  }
  const auto [wanted, other] = prefers_machine_code ? std::pair(".cubin", ".ptx") : std::pair(".ptx", ".cubin");
  std::vector<std::filesystem::path> chosen;
  for (const std::filesystem::path& file : files) {
    if (file.extension() != other || !files.contains(std::filesystem::path(file).replace_extension(wanted)))
      chosen.push_back(file);
  }
  return chosen;
}

}  // namespace whyhang::barrier
