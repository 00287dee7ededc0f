#include "analyzer/ingest/io/scratch_folder.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

#include "analyzer/ingest/io/limits.h"
#include "trace/private_files.h"
#include "trace/settings.h"

namespace whyhang {
namespace {

[[noreturn]] void fail_to_unpack() {
  throw InputError(fmt::format("cannot be unpacked: {}; point TMPDIR at a folder with room", std::strerror(errno)));
}

}  // namespace

ScratchFolder::~ScratchFolder() {
  std::error_code ignored;
  if (!folder_.empty()) std::filesystem::remove_all(folder_, ignored);
}

// The unused parts of a trace stay holes.
std::filesystem::path ScratchFolder::save(ByteStream& bytes, const std::string& name) {
  std::filesystem::path path;
  {
    const std::lock_guard lock(mutex_);
    std::string pattern = fmt::format("{}/whyhang-XXXXXX", trace::Setting{"TMPDIR", "/tmp"}.read());
    if (folder_.empty() && mkdtemp(pattern.data()) == nullptr) fail_to_unpack();
    if (folder_.empty()) folder_ = pattern;
    path = folder_ / std::to_string(names_.size());
    names_[path] = name;
  }
  const auto file = trace::Descriptor::open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL, 0600);
  if (!file) fail_to_unpack();
  off_t size = 0;
  for (std::string_view chunk = bytes.next(); !chunk.empty(); chunk = bytes.next()) {
    if (!is_all_zeros(chunk) && !file.write_at(chunk.data(), chunk.size(), size)) fail_to_unpack();
    size += std::ssize(chunk);
  }
  if (ftruncate(file.get(), size) != 0) fail_to_unpack();
  return path;
}

std::string ScratchFolder::name_of(const std::filesystem::path& path) const {
  const auto found = names_.find(path);
  return found == names_.end() ? path.string() : found->second;
}

}  // namespace whyhang
