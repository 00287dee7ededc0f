// Where the folder holds only this machine's part of a job, the state of its stalled ranks goes to stderr, and so to
// the log that a cluster collects anyway.
#pragma once

#include <map>

#include "analyzer/ingest/trace/trace_files.h"
#include "analyzer/model/job.h"

namespace whyhang {

class StatePrinter {
 public:
  // `job` was read from `files`. Throws trace::ReadError.
  void update(const Job& job, const JobFiles& files, Seconds timeout);
  // Whether a state was printed that may have to be withdrawn.
  bool has_open_state() const { return is_open_; }

 private:
  std::map<std::uint64_t, std::uint64_t> printed_;  // by the key of the trace, with the number of calls by then
  bool is_open_ = false;
};

}  // namespace whyhang
