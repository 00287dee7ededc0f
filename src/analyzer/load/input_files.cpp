#include "analyzer/load/input_files.h"

#include <fmt/format.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <iterator>

#include "analyzer/ingest/formats/flight_recorder.h"
#include "analyzer/ingest/formats/log_account.h"
#include "analyzer/ingest/formats/torch_log.h"
#include "analyzer/ingest/io/text_lines.h"
#include "analyzer/ingest/trace/state_line.h"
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

bool is_trace(std::string_view head) {
  return head.starts_with(std::string_view(trace::kMagic.data(), trace::kMagic.size()));
}

bool is_pickle(std::string_view head) { return head.size() > 1 && head[0] == '\x80' && head[1] >= 2 && head[1] <= 5; }

constexpr std::array kFieldsOfADump{"pg_config",        "pg_status",         "profiling_name", "dump_error",
                                    "comm_lib_version", "collective_seq_id", "nccl_comm_state"};

bool names_a_dump_field(Cursor pickle) {
  return std::ranges::any_of(kFieldsOfADump, [&](const char* field) { return pickle.has(field); });
}

bool has_json_key(Cursor text, std::string_view key) { return text.after(fmt::format("\"{}\"", key)).take(":"); }

class FileReader {
 public:
  FileReader(ScratchFolder& scratch, RankLists& rank_lists) : scratch_(scratch), rank_lists_(rank_lists) {}

  Inputs read(const fs::path& path) && {
    struct stat status{};
    const bool is_plain = path != "-" && stat(path.c_str(), &status) == 0 && S_ISREG(status.st_mode);
    const std::string name = path == "-" ? "standard input" : path.string();
    guarded(name, [&] {
      with_file(path, [&](ByteStream& bytes) {
        if (is_plain && is_trace(bytes.head())) {
          found_.traces.push_back(path);
        } else {
          read_bytes(bytes, name, (status.st_mtim.tv_sec * kNsPerSecond) + status.st_mtim.tv_nsec, 0);
        }
      });
    });
    return std::move(found_);
  }

 private:
  static constexpr std::int64_t kNsPerSecond = 1'000'000'000;

  void guarded(const std::string& name, const std::function<void()>& read) {
    try {
      read();
    } catch (const InputError& error) {
      found_.skipped.push_back({name, error.what(), true});
      found_.has_damaged_dump = found_.has_damaged_dump || is_in_a_dump_;
    }
  }

  void read_bytes(ByteStream& bytes, const std::string& name, std::int64_t modified, int depth) {
    const std::string_view head = bytes.head();
    bool is_known = true;
    is_in_a_dump_ = is_pickle(head) && names_a_dump_field(Cursor(head));
    if (is_trace(head) || name.ends_with(trace::kExtension)) {
      found_.traces.push_back(scratch_.save(bytes, name));
    } else if (head.empty()) {
      found_.skipped.push_back({name, "is empty"});
    } else if (is_archive(head)) {
      read_archive(bytes, name, modified, depth);
    } else if (is_pickle(head)) {
      // A dump names its fields early, and other pickles can be huge.
      constexpr std::size_t kShortFile = 4096;
      is_known = (head.size() < kShortFile || names_a_dump_field(Cursor(head))) && read_pickle(bytes, name, modified);
    } else if (is_utf16(head)) {
      ByteStream decoded = decode_utf16(bytes);
      is_known = is_text(decoded.head()) && read_text(decoded, name, modified);
    } else {
      is_known = is_text(head) && read_text(bytes, name, modified);
    }
    if (!is_known) found_.skipped.push_back({name, std::string(kUnrelated)});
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
      guarded(own_name, [&] { read_bytes(member.bytes, own_name, own_time, depth + 1); });
      return !expansion_.is_past_limit;
    });
  }

  static std::string without_packing_suffix(const std::string& name) {
    for (const std::string_view suffix : {".gz", ".zst", ".xz", ".bz2"}) {
      if (name.ends_with(suffix)) return name.substr(0, name.size() - suffix.size());
    }
    return name;
  }

  bool add_dump(Value root, const std::string& name, std::int64_t modified) {
    std::optional<Observation> dump = read_flight_recorder(document(), root, rank_lists_);
    if (!dump) return false;
    dump->origin = name;
    dump->modified = modified;
    found_.dumps.push_back(std::move(*dump));
    return true;
  }

  bool read_pickle(ByteStream& bytes, const std::string& name, std::int64_t modified) {
    bytes.read_all(whole_file(), kLargestDump);
    return add_dump(document().parse_pickle(whole_file()), name, modified);
  }

  bool read_text(ByteStream& bytes, const std::string& name, std::int64_t modified) {
    const std::string head = clean_text(bytes.head());
    const auto has_key = [&](std::string_view key) { return has_json_key(Cursor(head), key); };
    const bool is_ras_json = has_key("communicators_count") || (has_key("communicators") && has_key("ranks_count"));
    // A dump that was pasted may follow a line or two of something else.
    constexpr std::size_t kLongestPreamble = 200;
    const bool is_dump_json = head.find('{') < kLongestPreamble && std::ranges::any_of(kFieldsOfADump, has_key);
    is_in_a_dump_ = is_dump_json;
    if (!is_ras_json && !is_dump_json) return read_log(bytes, name, modified);

    bytes.read_all(whole_file(), kLargestDump);
    const std::string text = clean_text(whole_file());
    if (is_dump_json)
      return add_dump(document().parse_json(std::string_view(text).substr(text.find('{'))), name, modified);
    std::vector<RasReport> reports = read_ras_json(text, name, document());
    add_ras_reports(reports, name);
    return !reports.empty();
  }

  void add_ras_reports(std::vector<RasReport>& reports, const std::string& name) {
    guarded(name, [&] {
      std::ranges::for_each(reports, check_claimed_ranks);
      std::ranges::move(reports, std::back_inserter(found_.ras_reports));
    });
  }

  bool read_log(ByteStream& bytes, const std::string& name, std::int64_t modified) {
    TorchLog torch_log;
    NcclLog nccl_log;
    RasText ras_text;
    StateLines state_lines;
    std::string scratch;
    // What comes before the damage in a packed log still counts.
    guarded(name, [&] {
      for_each_line(bytes, [&](std::string_view line) {
        const LogLine own = unwrap(line, scratch);
        if (nccl_log.add_line(own.text, own.is_folded)) torch_log.note_restart();
        torch_log.add_line(own.text, own.is_folded);
        ras_text.add_line(own.text);
        state_lines.add_line(own.text);
      });
    });
    const bool is_damaged = !found_.skipped.empty() && found_.skipped.back().name == name;
    LoggedRun& run = found_.torch_logs.emplace_back(torch_log.finish(name));
    run.lacks_its_end = is_damaged;
    std::vector<LoggedDevice> devices = nccl_log.finish(name, modified, is_damaged);
    std::vector<RasReport> reports = ras_text.finish(name);
    std::ranges::move(devices, std::back_inserter(found_.nccl_logs));
    add_ras_reports(reports, name);
    const std::vector<StateLines::State> states = state_lines.finish();
    for (const StateLines::State& state : states)
      add_state(state, fmt::format("the state of {} in {}", state.rank, name));
    return is_evidence(run) || !devices.empty() || !reports.empty() || !states.empty() || is_damaged;
  }

  void add_state(const StateLines::State& state, const std::string& name) {
    if (state.trace.empty()) {
      found_.skipped.push_back(
          {name, "is cut off or damaged; fetch the whole log, as with `kubectl logs --tail=-1`", true});
      return;
    }
    std::string_view rest = state.trace;
    ByteStream bytes([&](std::span<char> into) {
      const std::size_t size = rest.copy(into.data(), into.size());
      rest.remove_prefix(size);
      return size;
    });
    found_.traces.push_back(scratch_.save(bytes, name));
    if (state.still_for > 0) found_.shortest_stall = std::min(found_.shortest_stall, state.still_for);
  }

  // Each thread reuses its memory from dump to dump.
  static Document& document() {
    static thread_local Document document;
    return document;
  }
  static std::string& whole_file() {
    static thread_local std::string bytes;
    return bytes;
  }

  ScratchFolder& scratch_;
  RankLists& rank_lists_;
  Expansion expansion_;
  Inputs found_;
  bool is_in_a_dump_ = false;
};

template <typename Item>
void take_all(std::vector<Item>& from, std::vector<Item>& into) {
  std::ranges::move(from, std::back_inserter(into));
}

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
  for (Inputs& one : found) {
    take_all(one.traces, all.traces);
    take_all(one.dumps, all.dumps);
    take_all(one.torch_logs, all.torch_logs);
    take_all(one.nccl_logs, all.nccl_logs);
    take_all(one.ras_reports, all.ras_reports);
    take_all(one.skipped, all.skipped);
    all.has_damaged_dump = all.has_damaged_dump || one.has_damaged_dump;
    all.shortest_stall = std::min(all.shortest_stall, one.shortest_stall);
  }
  return all;
}

}  // namespace whyhang
