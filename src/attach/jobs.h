// Finds the ranks among this machine's processes, and sorts them into jobs.
#pragma once

#include <string>
#include <vector>
#include "attach/look/process_reader.h"
#include "trace/format.h"

namespace whyhang::attach {

struct FoundRank {
  ProcessReader reader;
  trace::Header header{};  // describes the process, and gives its rank
  Environment environment;
  bool has_torch = false;
  bool has_groups = false;
  std::uint16_t store_port = 0;
};

struct FoundJob {
  std::vector<FoundRank> ranks;  // in their order

  const trace::Header& header() const { return ranks.front().header; }
  // "pid 4110: 8 of 16 ranks, python train.py"
  std::string describe() const;
};

// A process that may be a rank, and whose memory could not be read.
struct UnreadProcess {
  Pid id = 0;
  int error = 0;  // zero if it runs no Python that is known, and E2BIG if there was too much to read
};

struct FoundProcesses {
  std::vector<FoundJob> jobs;
  std::vector<UnreadProcess> unread;
};

FoundProcesses find_jobs(const std::vector<Pid>& processes, const ProcessTable& table, SymbolFinder& symbols);
// The ranks that the launcher has put on this machine, and that no process here is any more.
std::vector<std::int32_t> find_gone_ranks(const FoundJob& job, const ProcessTable& table, SymbolFinder& symbols);
trace::Header describe_process(Pid process, const Environment& environment);
std::string_view value_in(const Environment& environment, std::string_view variable);

}  // namespace whyhang::attach
