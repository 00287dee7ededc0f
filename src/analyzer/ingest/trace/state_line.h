// Without shared storage, evidence travels through the job's log. A state line carries a rank's trace, cut down to its
// tables and a few calls, so it gives the same verdict as the file.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "analyzer/ingest/trace/trace_location.h"
#include "analyzer/model/job.h"

namespace whyhang {

inline constexpr std::string_view kLivePathOfAStalledRank = "(a state line)";

// Each is short enough to be written to a pipe in one piece, so a large state takes several. Throws trace::ReadError.
std::vector<std::string> make_state_lines(const TraceLocation& location, const Process& process, Seconds still_for);
// Withdraws them.
std::string make_cleared_line(const Process& process);

// Reads one log.
class StateLines {
 public:
  struct State {
    std::string rank;
    std::string trace;  // empty if its lines are damaged or incomplete
    Seconds still_for = 0;
  };

  void add_line(std::string_view line);
  // The last of each process, unless it was withdrawn.
  std::vector<State> finish();

 private:
  struct Pieces {
    State state;
    std::vector<std::string> parts;
  };

  std::map<std::string, Pieces, std::less<>> by_process_;
};

}  // namespace whyhang
