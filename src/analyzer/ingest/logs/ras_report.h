// The output of ncclras, as text or as JSON.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "analyzer/ingest/common/observation.h"
#include "analyzer/ingest/io/cursor.h"

namespace whyhang {

// By the name of the collective. Text gives only those that differ, and older releases one sum.
using RasCounts = std::map<std::string, std::uint64_t>;

struct RasMember {
  std::string host;
  std::uint32_t pid = 0;
  RasCounts launched;  // in text, only where the rank is named
  std::uint8_t error = 0;
  bool is_starting = false;
  bool is_missing = false;
  std::optional<ReportedFaultKind> loss;

  bool operator==(const RasMember&) const = default;
};

struct RasCommunicator {
  std::int32_t size = 0;
  std::map<std::int32_t, RasMember> members;  // text lists only those that stand out
  RasCounts launched_by_the_rest;
  bool lacks_counts = false;  // several that differ, of ranks that go unnamed

  bool operator==(const RasCommunicator&) const = default;
};

struct RasReport {
  std::string origin;
  std::string time;  // of JSON
  std::int32_t world_size = 0;
  std::map<std::string, RasCommunicator> communicators;  // by hash
  std::vector<RasMember> lost_processes;
  std::optional<ReportedFaultKind> loss;  // of processes, which may go unlisted
};

// A communicator that is being split has this ncclResult_t as its state until it is ready.
inline constexpr std::uint8_t kStateOfUnreadyChild = 3;

// Reads one file, which may hold several reports among other lines.
class RasText {
 public:
  void add_line(std::string_view line);
  std::vector<RasReport> finish(const std::string& origin);

 private:
  void read_heading(Cursor text);
  void read_detail(Cursor text);
  void close_tally();

  std::vector<RasReport> reports_;
  std::vector<std::int32_t> group_sizes_;

  bool awaits_totals_ = false;
  RasCommunicator* communicator_ = nullptr;
  std::optional<ReportedFaultKind> listing_;
  bool lists_missing_ranks_ = false;
  std::uint8_t error_ = 0;
  bool lists_init_errors_ = false;
  std::string operation_;
  // Of one kind of collective: how many ranks have each count, and the counts of the ranks that are named.
  std::vector<std::pair<std::uint64_t, std::uint64_t>> tally_;
  std::map<std::int32_t, std::uint64_t> named_;
};

Account account_of_ras(std::vector<RasReport> reports);

// A few bytes can claim a million ranks, and each takes memory. Throws InputError if it claims far more than it names.
void check_claimed_ranks(const RasReport& report);

}  // namespace whyhang
