// What PyTorch and torchrun print at a hang or a crash: the watchdog's lines, DDP's errors, and tracebacks.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "analyzer/ingest/cursor.h"
#include "analyzer/ingest/testimony.h"

namespace whyhang {

// Reads one file, whose lines may come from any number of ranks and restarts.
class TorchLog {
 public:
  void add_line(std::string_view line);
  // Of the last attempt.
  Account finish(const std::string& origin);

 private:
  struct GroupPrefix {
    std::string key;  // empty where the line gives only a number that is local to its process
    std::string description;
  };
  struct Statement {
    enum class Kind : std::uint8_t { call, counters, complaint, launcher_gave_up };

    Kind kind{};
    std::optional<std::int32_t> rank;
    std::int32_t place = 0;
    std::optional<GroupPrefix> group;
    trace::Backend backend = trace::Backend::nccl;
    std::uint64_t sequence = 0;  // from one
    std::uint64_t enqueued = 0;
    std::uint64_t completed = 0;
    trace::Signature signature;
    std::uint32_t timeout_ms = 0;
    bool is_hearsay = false;        // a repeat, or said by another rank
    std::vector<SeenFrame> frames;  // innermost first
    Complaint complaint;
  };

  void add_message(std::string_view text, std::optional<std::int32_t> rank);
  bool read_watchdog(Cursor text, std::optional<std::int32_t> rank);
  bool read_nameless_timeout(Cursor text, std::optional<std::int32_t> rank);
  bool read_debug_checks(Cursor text, std::optional<std::int32_t> rank);
  bool read_ddp_error(Cursor text, std::optional<std::int32_t> rank);
  void read_traceback(std::string_view text, std::int32_t rank);
  void read_launcher(Cursor text);
  void add_fingerprint(Cursor text, bool is_hearsay);
  Complaint& complain(ComplaintKind kind, std::int32_t rank);
  void keep_last_attempt();
  void note_ranks(std::optional<std::int32_t> count);
  static void add_to(Testimony& witness, const Statement& statement, bool places_are_ranks);

  std::vector<Statement> statements_;
  std::map<std::int32_t, std::vector<SeenFrame>> tracebacks_;  // that are being printed; outermost first
  std::map<std::int32_t, std::vector<SeenFrame>> last_tracebacks_;
  std::optional<std::size_t> awaiting_frames_;
  std::optional<Complaint> first_failure_;  // in torchrun's summary
  std::int32_t world_size_ = 0;
  std::int64_t latest_time_ = 0;
};

}  // namespace whyhang
