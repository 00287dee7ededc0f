// What torchrun, Slurm, mpirun and DeepSpeed print as they start and end a job.
#pragma once

#include "analyzer/ingest/io/cursor.h"
#include "analyzer/ingest/logs/log_statement.h"

namespace whyhang {

class LauncherLines {
 public:
  void add_line(Cursor text, LogStatements& statements);

  // Between torchrun's first signal to its ranks and its giving up.
  bool is_ending_ranks() const { return ranks_signalled_ > 0; }

 private:
  void read_torchrun(Cursor text, LogStatements& statements);
  void read_summary(Cursor text, LogStatements& statements);

  // An entry of torchrun's summary.
  struct Failure {
    std::string host;
    std::optional<std::int32_t> rank;
    std::int32_t local_rank = 0;
    bool is_root_cause = false;
  };
  Failure failure_;
  std::int32_t world_size_ = 0;  // at least, by the summary so far
  std::int32_t ranks_signalled_ = 0;
};

}  // namespace whyhang
