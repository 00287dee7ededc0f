// A format of the files that `whyhang analyze` reads. It is known by its content, and reads one file at a time, on any
// thread.
#pragma once

#include <filesystem>
#include <functional>
#include <limits>
#include <map>
#include <vector>

#include "analyzer/ingest/dumps/flight_recorder.h"
#include "analyzer/ingest/io/scratch_folder.h"
#include "analyzer/ingest/logs/log_statement.h"
#include "analyzer/ingest/logs/nccl_log.h"
#include "analyzer/ingest/logs/ras_report.h"

namespace whyhang {

// A file, or a member of an archive. It has been unpacked, and turned into UTF-8 if it was UTF-16.
struct InputFile {
  std::string name;
  std::int64_t modified = 0;  // in nanoseconds
  ByteStream& bytes;
  ScratchFolder& scratch;
  RankLists& rank_lists;
};

// What files have given.
struct Inputs {
  std::vector<std::filesystem::path> traces;  // not yet read
  // By what a report calls such files. Each kind makes a job of its own, with one observation for each rank.
  std::map<std::string_view, std::vector<Observation>> observations;
  // Like the dumps among those, these need the other files of their kind before their ranks can be told.
  std::vector<LoggedRun> torch_logs;
  std::vector<LoggedDevice> nccl_logs;
  std::vector<RasReport> ras_reports;
  std::vector<Skipped> skipped;
  bool is_in_a_dump = false;  // so damage that shows now has cost a rank's dump
  bool has_damaged_dump = false;
  Seconds shortest_stall = std::numeric_limits<Seconds>::infinity();  // of which a state line tells

  // If `read` throws InputError, the file is listed as damaged.
  void skip_if_damaged(const std::string& name, const std::function<void()>& read);
  void add_ras_reports(std::vector<RasReport> reports, const std::string& name);
  void take_all(Inputs other);
};

inline constexpr std::string_view kDumps = "dumps";

struct InputFormat {
  // It may look at the name and at `bytes.head()`.
  bool (*recognises)(const InputFile& file);
  // Returns false if the file holds no evidence after all. Throws InputError, whose text follows the file's name.
  bool (*read)(const InputFile& file, Inputs& inputs);
};

// The first that recognises a file reads it. Any text passes for a log, so that stays last.
#define WHYHANG_INPUT_FORMATS(X) \
  X(kTraceFormat)                \
  X(kPickledDumpFormat)          \
  X(kJsonDumpFormat)             \
  X(kRasJsonFormat)              \
  X(kLogFormat)

#define WHYHANG_DECLARE_FORMAT(name) extern const InputFormat name;
WHYHANG_INPUT_FORMATS(WHYHANG_DECLARE_FORMAT)

// Returns false if the file is of no format, or holds no evidence.
bool read_by_format(const InputFile& file, Inputs& inputs);

}  // namespace whyhang
