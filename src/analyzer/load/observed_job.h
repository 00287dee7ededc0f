// From observations to the Job that the rules know. Dumps and logs are partial, so they can often be read in more than
// one way. Each way gives a job, and diagnose/choose_jobs.cpp chooses among them.
#pragma once

#include "analyzer/ingest/common/observation.h"
#include "analyzer/ingest/dumps/dump_set.h"

namespace whyhang {

struct ObservedJob {
  std::string kind;  // of its files
  Source source{};
  Job job;                               // of the ranks that were heard from
  std::optional<Job> without_waits;      // as if it was still running, where it may have been
  std::optional<Job> with_silent_ranks;  // as absent from its calls, where most ranks were heard from
  Ranks silent;
  DumpedWaits waits;
  bool has_stale_ranks = false;  // their files are of another moment, and were left out
  bool has_failure = false;
  bool was_ended_from_outside = false;
};

ObservedJob make_job(Account account, std::string kind);

}  // namespace whyhang
