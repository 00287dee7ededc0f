// Reads the traces of a job, again and again. Comparing a read with the one before shows who is alive and which waits
// last.
#pragma once

#include <functional>
#include <string>
#include <unordered_map>

#include "analyzer/ingest/trace/process_trace.h"
#include "analyzer/ingest/trace/trace_files.h"
#include "analyzer/model/job.h"

namespace whyhang {

class TraceWatcher {
 public:
  struct Options {
    DamagedFiles* damaged;  // if null, a damaged file throws trace::ReadError
    std::function<void(std::size_t done, std::size_t files)> show_progress;
  };

  Job read(const JobFiles& files, const Options& options = {});
  // Whether another read could show anything else.
  bool has_news(const JobFiles& files) const;

 private:
  std::unordered_map<std::string, PreviousRead> previous_reads_;
  bool saw_a_lock_ = false;
};

}  // namespace whyhang
