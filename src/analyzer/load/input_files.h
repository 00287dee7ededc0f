// Finds the files under the given paths, tells their formats by their content, and reads each for itself.
#pragma once

#include <filesystem>
#include <functional>
#include <limits>
#include <span>
#include <vector>

#include "analyzer/ingest/common/observation.h"
#include "analyzer/ingest/formats/log_statement.h"
#include "analyzer/ingest/formats/nccl_log.h"
#include "analyzer/ingest/formats/ras_report.h"
#include "analyzer/ingest/io/scratch_folder.h"

namespace whyhang {

struct Inputs {
  std::vector<std::filesystem::path> traces;  // not yet read
  std::vector<Observation> dumps;
  std::vector<LoggedRun> torch_logs;
  std::vector<LoggedDevice> nccl_logs;
  std::vector<RasReport> ras_reports;
  std::vector<Skipped> skipped;
  bool has_damaged_dump = false;
  Seconds shortest_stall = std::numeric_limits<Seconds>::infinity();  // of which a state line tells
};

// Called from any thread, one call at a time.
using ShowProgress = std::function<void(std::size_t done, std::size_t files)>;

// Throws InputError, with a whole sentence, if a given path cannot be read.
Inputs read_inputs(std::span<const std::filesystem::path> paths, ScratchFolder& scratch,
                   const ShowProgress& show_progress);

}  // namespace whyhang
