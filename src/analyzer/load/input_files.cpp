#include "analyzer/load/input_files.h"

#include <fmt/format.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>

#include "analyzer/ingest/io/text_lines.h"
#include "analyzer/model/parallel.h"

namespace whyhang {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kUnrelated =
    "is not a whyhang trace, a Flight Recorder dump, ncclras output or a log of a hang";

// What a running job, version control and macOS leave around.
bool is_clutter(const fs::path& path) {
  const std::string name = path.filename().string();
  return (name.starts_with('.') && name != "." && name != "..") || name == "__MACOSX" ||
         name.ends_with(".whyhang.part");
}

// The library saves kernels there, and the traces name those that matter.
bool is_saved_code(const fs::path& path) {
  return path.parent_path().filename() == "code" &&
         std::ranges::count(std::array{".cubin", ".fatbin", ".ptx", ".spv", ".elf"}, path.extension()) != 0;
}

class FileLister {
 public:
  void add_given(const fs::path& path) {
    std::error_code error;
    if (path != "-" && fs::is_directory(path, error)) {
      add_folder(path, error);
    } else if (!error) {
      files.push_back(path);
    }
    if (error)
      throw InputError(fmt::format("cannot read {}: {}; give a folder or file of traces, dumps or logs", path.string(),
                                   error.message()));
  }

  std::vector<fs::path> files;
  std::vector<Skipped> skipped;

 private:
  // Links are followed, and may lead in a circle.
  void add_folder(const fs::path& folder, std::error_code& error) {
    if (!folders_.insert(fs::canonical(folder, error)).second || error) return;
    std::vector<fs::directory_entry> entries;
    for (fs::directory_iterator entry(folder, error), end; !error && entry != end; entry.increment(error)) {
      if (!is_clutter(entry->path()) && !is_saved_code(entry->path())) entries.push_back(*entry);
      if (files.size() + entries.size() > kMaxInputFiles)
        throw InputError(fmt::format("{} holds more than {} files, which is the limit; give one run's folder",
                                     folder.string(), kMaxInputFiles));
    }
    std::ranges::sort(entries, {},
                      [](const fs::directory_entry& entry) -> const std::string& { return entry.path().native(); });
    for (const fs::directory_entry& entry : entries) {
      std::error_code own_error;
      if (entry.is_regular_file(own_error)) {
        files.push_back(entry.path());
      } else if (entry.is_directory(own_error)) {
        add_folder(entry.path(), own_error);
      } else if (!own_error) {
        skipped.push_back({entry.path(), "is not a plain file"});
      }
      if (own_error) skipped.push_back({entry.path(), "cannot be read: " + own_error.message()});
    }
  }

  std::set<fs::path> folders_;
};

class FileReader {
 public:
  FileReader(ScratchFolder& scratch, RankLists& rank_lists) : scratch_(scratch), rank_lists_(rank_lists) {}

  Inputs read(const fs::path& path) && {
    struct stat status{};
    const bool is_plain = path != "-" && stat(path.c_str(), &status) == 0 && S_ISREG(status.st_mode);
    const std::string name = path == "-" ? "standard input" : path.string();
    found_.skip_if_damaged(name, [&] {
      with_file(path, [&](ByteStream& bytes) {
        if (is_plain && bytes.head().starts_with({trace::kMagic.data(), trace::kMagic.size()})) {
          found_.traces.push_back(path);  // it may be live, so it is read where it is
        } else {
          read_bytes(bytes, name, (status.st_mtim.tv_sec * kNsPerSecond) + status.st_mtim.tv_nsec, 0);
        }
      });
    });
    return std::move(found_);
  }

 private:
  static constexpr std::int64_t kNsPerSecond = 1'000'000'000;

  void read_bytes(ByteStream& bytes, const std::string& name, std::int64_t modified, int depth) {
    const bool is_empty = bytes.head().empty();
    const auto read_plain = [&](ByteStream& plain) {
      if (read_by_format({name, modified, plain, scratch_, rank_lists_}, found_)) return;
      found_.skipped.push_back({name, std::string(is_empty ? "is empty" : kUnrelated)});
    };
    found_.is_in_a_dump = false;
    if (is_archive(bytes.head())) {
      read_archive(bytes, name, modified, depth);
    } else if (is_utf16(bytes.head())) {
      ByteStream decoded = decode_utf16(bytes);
      read_plain(decoded);
    } else {
      read_plain(bytes);
    }
  }

  void read_archive(ByteStream& bytes, const std::string& name, std::int64_t modified, int depth) {
    if (depth == kDeepestArchive)
      throw InputError(
          fmt::format("is packed more than {} times over, which is the limit; unpack it", kDeepestArchive));
    for_each_member(bytes, expansion_, depth == 0, [&](const ArchiveMember& member) {
      if (member.name.ends_with("/data.pkl")) {
        found_.skipped.push_back({name, "is a checkpoint"});
        return false;
      }
      const fs::path path(member.name);
      if (std::any_of(path.begin(), path.end(), is_clutter) || is_saved_code(path)) return true;
      const std::string own_name = member.name.empty() ? without_packing_suffix(name)
                                                       : name + "/" + path.lexically_normal().relative_path().string();
      const std::int64_t own_time =
          member.name.empty() ? modified : std::clamp<std::int64_t>(member.modified, 0, UINT32_MAX) * kNsPerSecond;
      found_.skip_if_damaged(own_name, [&] { read_bytes(member.bytes, own_name, own_time, depth + 1); });
      return !expansion_.is_past_limit;
    });
  }

  static std::string without_packing_suffix(const std::string& name) {
    for (const std::string_view suffix : {".gz", ".zst", ".xz", ".bz2"}) {
      if (name.ends_with(suffix)) return name.substr(0, name.size() - suffix.size());
    }
    return name;
  }

  ScratchFolder& scratch_;
  RankLists& rank_lists_;
  Expansion expansion_;
  Inputs found_;
};

}  // namespace

Inputs read_inputs(std::span<const fs::path> paths, ScratchFolder& scratch, const ShowProgress& show_progress) {
  FileLister lister;
  for (const fs::path& path : paths) lister.add_given(path);
  const std::vector<fs::path>& files = lister.files;

  std::vector<Inputs> found(files.size());
  RankLists rank_lists;
  std::mutex progress_mutex;
  std::size_t done = 0;
  for_each_in_parallel(files.size(), [&](std::size_t index) {
    // The reader of traces says itself what is wrong with one.
    if (files[index].extension() == trace::kExtension) {
      found[index].traces.push_back(files[index]);
      return;
    }
    found[index] = FileReader(scratch, rank_lists).read(files[index]);
    const std::lock_guard lock(progress_mutex);
    if (show_progress) show_progress(++done, files.size());
  });

  Inputs all{.skipped = std::move(lister.skipped)};
  for (Inputs& one : found) all.take_all(std::move(one));
  return all;
}

}  // namespace whyhang
