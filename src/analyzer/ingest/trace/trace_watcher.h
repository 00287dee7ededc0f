// Reads the traces of a job, again and again. Comparing a read with the one before shows who is alive and which waits
// last.
#pragma once

#include <functional>
#include <string>
#include <unordered_map>

#include "analyzer/ingest/trace/histories.h"
#include "analyzer/ingest/trace/process_trace.h"
#include "analyzer/ingest/trace/trace_files.h"
#include "analyzer/ingest/trace/trace_opener.h"
#include "analyzer/model/finding.h"
#include "analyzer/model/job.h"

namespace whyhang {

class TraceWatcher {
 public:
  struct Options {
    DamagedFiles* damaged;  // if null, a damaged file throws trace::ReadError
    std::function<void(std::size_t done, std::size_t files)> show_progress;
  };
  static constexpr std::size_t kHistoriesOfAWideJob = 512;

  explicit TraceWatcher(TraceOpener::Memory memory = TraceOpener::Memory::none,
                        std::size_t histories = kHistoriesOfAWideJob)
      : opener_(memory), is_watching_(memory != TraceOpener::Memory::none), histories_(histories) {}

  // Host files are taken as they were listed, so another read needs another listing.
  Job read(const JobFiles& files, const Options& options = {});
  // Whether another read could show anything else.
  bool has_news(const JobFiles& files) const;
  // Has later reads take the histories of the ranks that are blamed. False if the latest had them. Each job was read
  // from the files at its place.
  bool want_histories_behind(std::span<const Finding> findings, std::span<const Job> jobs,
                             std::span<const JobFiles> files);

 private:
  class Reading;

  TraceOpener opener_;
  bool is_watching_;
  std::size_t histories_;
  TraceKeys wanted_;
  std::unordered_map<std::uint64_t, PreviousRead> previous_reads_;
  std::unordered_map<std::uint64_t, Ticks> ticks_;  // by a job's first trace
  bool saw_a_lock_ = false;
};

}  // namespace whyhang
