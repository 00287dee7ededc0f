// Gets the bytes of a job's traces, a file at a time, and knows which hosts are alive.
#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "analyzer/ingest/trace/process_trace.h"
#include "analyzer/ingest/trace/trace_location.h"

namespace whyhang {

struct OpenedTrace {
  std::shared_ptr<trace::Trace> trace;  // null if there is a problem
  std::optional<HostReport> report;     // unless it is a file of its own
  std::uint64_t modified_unix_time = 0;
  std::string problem;
};

class TraceOpener {
 public:
  // One that watches keeps what it has read, and reads only what has changed.
  enum class Memory : std::uint8_t { none, unchanged_parts };

  explicit TraceOpener(Memory memory) : memory_(memory) {}

  // Before each read of a job.
  void note_beats(const JobFiles& files);
  // Opens the traces at these places, which are of one file: so many records of each, or else their summaries. Other
  // files may be opened at the same time.
  std::vector<OpenedTrace> open(const JobFiles& files, std::span<const std::size_t> places,
                                std::optional<std::uint64_t> wanted_records);

 private:
  using Clock = std::chrono::steady_clock;
  struct KnownHistory {
    std::uint32_t serial = 0;
    std::shared_ptr<trace::Trace> trace;
  };
  struct KnownHost {
    std::uint64_t beat_ns = 0;
    std::optional<Clock::time_point> beat_changed;
    bool is_alive = false;
    std::optional<std::uint32_t> serial_of_summaries;
    std::vector<std::byte> summaries;
    std::vector<KnownHistory> histories;  // by slot
  };

  void take(const trace::HostFile& host, std::size_t slot, const trace::File* file,
            std::optional<std::uint64_t> wanted_records, KnownHost& known, OpenedTrace& opened) const;

  Memory memory_;
  bool is_any_joining_ = true;
  std::unordered_map<std::string, KnownHost> hosts_;
};

}  // namespace whyhang
