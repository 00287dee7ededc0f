// Messages are found by their wording anywhere in a line, so what a launcher puts in front does not matter. PyTorch's
// own `[rankN]:` gives the global rank; `Rank N` within a message is a place in a group.
#include "analyzer/ingest/torch_log.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <ranges>
#include <utility>

#include "analyzer/ingest/limits.h"
#include "analyzer/ingest/torch_names.h"

namespace whyhang {
namespace {

using trace::Operation;

constexpr std::size_t kMostStatements = 1'000'000;
constexpr std::size_t kMostFramesOfTraceback = 1000;

// An unset counter prints as -1, or as that without a sign.
std::uint64_t counter_after(Cursor text, std::string_view marker) {
  const std::uint64_t value = text.after(marker).after(":").number().value_or(0);
  return value > kHighestSequence ? 0 : value;
}

std::uint32_t clamped_to_32_bits(std::optional<std::uint64_t> value) {
  return static_cast<std::uint32_t>(std::min<std::uint64_t>(value.value_or(0), UINT32_MAX));
}

std::vector<std::int32_t> list_of_ranks(Cursor text) {
  std::vector<std::int32_t> ranks;
  while (const auto rank = text.rank()) {
    ranks.push_back(*rank);
    text.take(",");
  }
  return ranks;
}

// The text behind the last `opening` that comes before `marker`.
Cursor lead_in(Cursor text, std::string_view opening, std::string_view marker) {
  const std::string_view before = text.rest().substr(0, text.rest().find(marker));
  const std::size_t start = before.rfind(opening);
  return Cursor(start == std::string_view::npos ? "" : before.substr(start + opening.size()));
}

// "E1225 02:54:39.114", as a number that grows with it. It has no year.
std::int64_t stamp_in(std::string_view text) {
  constexpr std::string_view kShape = "0000 00:00:00";
  const std::size_t colon = text.substr(0, 200).find(':', 8);
  const std::size_t start = colon - kShape.find(':');
  if (colon == std::string_view::npos || start + kShape.size() > text.size() || !std::strchr("EWIF", text[start - 1]))
    return 0;
  std::int64_t stamp = 0;
  for (std::size_t index = 0; index < kShape.size(); ++index) {
    const char letter = text[start + index];
    const bool is_digit = letter >= '0' && letter <= '9';
    if (kShape[index] == '0' ? !is_digit : letter != kShape[index]) return 0;
    if (is_digit) stamp = (stamp * 10) + (letter - '0');
  }
  return stamp;
}

// Errors with which a rank learns of another's trouble, or of the launcher's signal.
bool is_consequence(Cursor error) {
  constexpr std::array kSigns{"DistBackendError",
                              "DistNetworkError",
                              "DistStoreError",
                              "NCCL",
                              "gloo",
                              "Gloo",
                              "Connection reset",
                              "Connection closed",
                              "Broken pipe",
                              "KeyboardInterrupt",
                              "SystemExit",
                              "SignalException",
                              "monitoredBarrier",
                              "mismatch between collectives",
                              "Socket Timeout",
                              "killed by signal: Terminated",
                              "TCPStore",
                              "DDP expects same model"};
  return std::ranges::any_of(kSigns, [&](const char* sign) { return error.has(sign); });
}

SeenStack stack_of_frames(const std::vector<SeenFrame>& innermost_first) {
  std::vector<FrameView> views;
  views.reserve(innermost_first.size());
  for (const SeenFrame& frame : innermost_first) views.push_back({frame.file, frame.function, frame.line});
  return stack_of(views);
}

}  // namespace

// Writers that share a pipe can run into each other's lines. Of two prefixes in a row, the first is torchrun's.
void TorchLog::add_line(std::string_view line) {
  if (statements_.size() >= kMostStatements) return;
  std::optional<std::int32_t> rank;
  std::size_t start = 0;
  for (std::size_t found = line.find("[rank"); found != std::string_view::npos; found = line.find("[rank", found + 1)) {
    Cursor prefix(line.substr(found + std::strlen("[rank")));
    const auto next_rank = prefix.rank();
    if (!next_rank || !prefix.take("]:")) continue;
    if (found > start) add_message(line.substr(start, found - start), rank);
    rank = next_rank;
    start = line.size() - prefix.rest().size();
  }
  add_message(line.substr(start), rank);
}

void TorchLog::add_message(std::string_view text, std::optional<std::int32_t> rank) {
  const Cursor cursor(text);
  if (rank) note_ranks(*rank + 1);
  latest_time_ = std::max(latest_time_, stamp_in(text));
  if (rank) read_traceback(text, *rank);
  if (cursor.has("ank") || cursor.has("ready twice") || cursor.has("collective #")) {
    if (read_watchdog(cursor, rank) || read_nameless_timeout(cursor, rank) || read_debug_checks(cursor, rank) ||
        read_ddp_error(cursor, rank))
      return;
  }
  if (cursor.has("Stack trace of the failed collective:") && !statements_.empty()) {
    const auto own = std::ranges::find_if(statements_.rbegin(), statements_.rend(), [&](const Statement& statement) {
      return statement.kind == Statement::Kind::call && statement.rank == rank;
    });
    if (own != statements_.rend() && own->frames.empty()) awaiting_frames_ = statements_.rend() - own - 1;
  } else if (awaiting_frames_) {
    // "#2 main from train.py:15"
    Cursor frame = cursor.after("#");
    const bool is_next = frame.number() == statements_[*awaiting_frames_].frames.size();
    const std::string_view function = frame.word();
    if (is_next && frame.take("from")) {
      const std::string_view file = frame.word(":");
      statements_[*awaiting_frames_].frames.push_back(
          {std::string(file), std::string(function), clamped_to_32_bits(frame.after(":").number())});
      return;
    }
    if (text.empty() || rank || !frame.rest().empty()) awaiting_frames_.reset();
  }
  read_launcher(cursor);
}

bool TorchLog::read_watchdog(Cursor text, std::optional<std::int32_t> rank) {
  const bool is_timeout = text.has("Watchdog caught collective operation timeout");
  if (!is_timeout && !text.has("ast enqueued")) return false;
  Statement statement{.kind = is_timeout ? Statement::Kind::call : Statement::Kind::counters, .rank = rank};
  // "[PG ID 2 PG GUID 3(dense) Rank 4]", "[PG 0 (default_pg) Rank 3]" or "[Rank 4]"
  if (Cursor prefix(text.after("[PG").word("]")); !prefix.rest().empty()) {
    const bool is_global = prefix.skip_past("GUID");
    const std::string_view key = prefix.word(" (");
    statement.group = {std::string(is_global || key == kDefaultGroupKey ? key : ""),
                       std::string(prefix.take("(") ? prefix.word(")") : "")};
  }
  const auto place = text.after("Rank ").rank();
  if (!place) return false;
  statement.place = *place;
  if (statement.group && statement.group->key == kDefaultGroupKey) statement.rank = place;

  if (is_timeout) {
    // Some releases name no group before they repeat the message, as they end the process.
    statement.is_hearsay = text.has("terminated with exception") || text.has("what():");
    statement.sequence = text.after("SeqNum=").number().value_or(0);
    const std::string_view operation = text.after("OpType=").word(",)");
    statement.signature.operation = operation_named(operation);
    const bool counts_output = statement.signature.operation == Operation::reduce_scatter;
    const bool must_agree =
        !Cursor(operation).has("COALESCED") &&
        (needs_all_members(statement.signature.operation) || statement.signature.operation == Operation::broadcast);
    if (must_agree)
      statement.signature.count =
          text.after(counts_output ? "NumelOut=" : "NumelIn=").number().value_or(trace::kNoCount);
    statement.timeout_ms = clamped_to_32_bits(text.after("Timeout(ms)=").number());
    // A line that was cut off may end within a number.
    if (statement.sequence == 0 || statement.sequence > kHighestSequence || !text.has("Timeout(ms)=")) return true;
  } else {
    if (!text.has("ast completed")) return true;
    statement.enqueued = counter_after(text, "ast enqueued");
    statement.completed = counter_after(text, "ast completed");
    statement.sequence = counter_after(text, text.has("sequence id") ? "sequence id"
                                             : text.has("at work")   ? "at work"
                                                                     : "at NCCL work");
    note_ranks(text.after("from  rank").rank().value_or(-1) + 1);
  }

  // The line of a timeout names no group, and the next from that process does.
  for (Statement& earlier : std::views::reverse(statements_) | std::views::take(1000)) {
    const bool is_same_call = earlier.kind == Statement::Kind::call && earlier.sequence == statement.sequence &&
                              earlier.place == statement.place &&
                              (!earlier.rank || !statement.rank || earlier.rank == statement.rank);
    if (!is_same_call || (is_timeout && !statement.is_hearsay)) continue;
    if (!earlier.group && (rank || !earlier.rank)) earlier.group = statement.group;
    if (is_timeout) return true;
    if (earlier.rank == statement.rank) break;
  }
  statements_.push_back(std::move(statement));
  return true;
}

// "[TC][rank=1][name=3] Operation timed out after 3974 ms". It names no call, so it only shows that its rank waits.
bool TorchLog::read_nameless_timeout(Cursor text, std::optional<std::int32_t> rank) {
  Cursor fields = text.after("[TC][rank=");
  const auto place = fields.rank();
  const std::string_view name = fields.take("][name=") ? fields.word("]") : "";
  if (!place || !fields.take("] Operation timed out after")) return false;
  statements_.push_back({.kind = Statement::Kind::call,
                         .rank = name == kDefaultGroupKey ? place : rank,
                         .place = *place,
                         .group = GroupPrefix{std::string(name), ""},
                         .sequence = 1,
                         .timeout_ms = clamped_to_32_bits(fields.number())});
  return true;
}

// "Rank 0 is running collective: CollectiveFingerPrint(SequenceNumber=3, OpType=ALLREDUCE, TensorShape=[2, 8], ..."
void TorchLog::add_fingerprint(Cursor text, bool is_hearsay) {
  const auto place = text.rank();
  if (!place || !text.take("is running collective")) return;
  Cursor fields(text.after("(").word(")"));
  Statement statement{.kind = Statement::Kind::call,
                      .rank = place,
                      .place = *place,
                      .group = GroupPrefix{"checked", "default_pg"},
                      .backend = trace::Backend::unknown,
                      .is_hearsay = is_hearsay};
  statement.sequence = std::min(fields.after("SequenceNumber=").number().value_or(0), kHighestSequence) + 1;
  statement.signature.operation = operation_named(fields.after("OpType=").word(",)"));
  if (Cursor shape = fields.after("TensorShape=["); !shape.rest().empty()) {
    statement.signature.count = 1;
    while (const auto extent = shape.number()) {
      statement.signature.count *= *extent;
      shape.take(",");
    }
    Cursor types = fields.after("TensorDtypes=");
    types.take("[");
    statement.signature.type = torch_type_named(types.word(",] "));
  }
  statements_.push_back(std::move(statement));
}

// These name other ranks by their places, which are global ranks only in the default group.
bool TorchLog::read_debug_checks(Cursor text, std::optional<std::int32_t> rank) {
  const auto add_absent = [&](const std::vector<std::int32_t>& ranks, const GroupPrefix& group, trace::Backend backend,
                              std::uint64_t made) {
    for (const std::int32_t absent : ranks) {
      statements_.push_back({.kind = Statement::Kind::counters,
                             .rank = absent,
                             .place = absent,
                             .group = group,
                             .backend = backend,
                             .enqueued = made,
                             .completed = made,
                             .is_hearsay = true});
    }
  };
  if (Cursor own = text.after("Detected mismatch between collectives on ranks. Rank"); !own.rest().empty()) {
    if (rank && Cursor(own).rank() != rank) return true;
    add_fingerprint(own, false);
    add_fingerprint(own.after("but Rank"), true);
    return true;
  }
  if (constexpr std::string_view kFailed = "failed to pass monitoredBarrier in"; text.has(kFailed)) {
    if (rank.value_or(0) != 0) return true;
    const GroupPrefix group{"monitored", "default_pg"};
    Cursor absent = lead_in(text, "Rank", kFailed);
    absent.take("s");
    statements_.push_back({.kind = Statement::Kind::call,
                           .rank = 0,
                           .group = group,
                           .backend = trace::Backend::gloo,
                           .sequence = 1,
                           .signature = {.operation = Operation::barrier},
                           .timeout_ms = clamped_to_32_bits(text.after(kFailed).number()),
                           .frames = last_tracebacks_[0]});
    add_absent(list_of_ranks(absent), group, trace::Backend::gloo, 0);
    return true;
  }
  if (constexpr std::string_view kFinished = "] finished collective #"; text.has(kFinished)) {
    const auto last =
        std::ranges::find(statements_.rbegin(), statements_.rend(), Statement::Kind::call, &Statement::kind);
    if (last == statements_.rend() || last->rank.value_or(last->place) != last->place ||
        (last->group && last->group->key != kDefaultGroupKey))
      return true;
    add_absent(list_of_ranks(lead_in(text, "[", kFinished)), {std::string(kDefaultGroupKey), ""}, trace::Backend::nccl,
               std::min(text.after(kFinished).number().value_or(0), kHighestSequence));
    return true;
  }
  if (const auto peers = text.after("connected peer ranks is :").rank()) note_ranks(*peers + 1);
  note_ranks(text.after(" nranks ").rank());
  return false;
}

Complaint& TorchLog::complain(ComplaintKind kind, std::int32_t rank) {
  statements_.push_back({.kind = Statement::Kind::complaint,
                         .rank = rank,
                         .frames = last_tracebacks_[rank],
                         .complaint = {.kind = kind, .rank = GlobalRank{rank}}});
  return statements_.back().complaint;
}

bool TorchLog::read_ddp_error(Cursor text, std::optional<std::int32_t> rank) {
  if (Cursor lacking = text.after("which did not receive grad for rank"); !lacking.rest().empty()) {
    const auto place = lacking.rank();
    if (!place || !lacking.take(":")) return true;
    const bool are_indices = text.has("Parameter indices");
    Complaint& complaint = complain(ComplaintKind::unused_parameters, rank.value_or(*place));
    while (!(lacking.take("...") || lacking.rest().empty())) {
      const std::string_view name = lacking.word(" ,");
      if (!name.empty()) complaint.parameters.push_back((are_indices ? "#" : "") + std::string(name));
      if (!lacking.take(",") && (!are_indices || name.empty())) break;
    }
    return true;
  }
  if (text.has("has been marked as ready twice") && rank) {
    const std::string_view name = text.after("with name").word();
    complain(ComplaintKind::ready_twice, *rank).parameters = {
        name.empty() ? fmt::format("#{}", text.after("at index").number().value_or(0)) : std::string(name)};
    return true;
  }
  if (Cursor own = text.after("DDP expects same model across all ranks, but Rank"); !own.rest().empty()) {
    const auto place = own.rank();
    const auto count = own.after("has").number();
    if (place && count) complain(ComplaintKind::model_mismatch, rank.value_or(*place)).text = std::to_string(*count);
    return true;
  }
  return false;
}

// PyTorch puts "[rankN]: " before each line of an exception that nothing caught.
void TorchLog::read_traceback(std::string_view text, std::int32_t rank) {
  if (text.starts_with(" Traceback (most recent call last):")) {
    tracebacks_[rank].clear();
    return;
  }
  const auto traceback = tracebacks_.find(rank);
  if (traceback == tracebacks_.end() || text.size() < 2 || text.front() != ' ') return;
  if (Cursor frame(text); frame.take("File \"") && traceback->second.size() < kMostFramesOfTraceback) {
    const std::string_view file = frame.word("\"");
    traceback->second.push_back(
        {std::string(file), std::string(frame.after(", in").word()), clamped_to_32_bits(frame.after("line").number())});
  }
  if (text[1] == ' ') return;

  last_tracebacks_[rank].assign(traceback->second.rbegin(), traceback->second.rend());
  tracebacks_.erase(traceback);
  const Cursor error(text);
  if (!is_consequence(error)) {
    // Its message may hold the job's data.
    const bool is_device = error.has("CUDA error"), is_memory = error.has("out of memory");
    complain(ComplaintKind::raised, rank).text =
        std::string(Cursor(text).word(": ").substr(0, 100)) + (is_memory   ? " (out of memory)"
                                                               : is_device ? " (a CUDA error)"
                                                                           : "");
  } else if (error.has("gloo/transport")) {
    statements_.push_back({.kind = Statement::Kind::call,
                           .rank = rank,
                           .place = rank,
                           .group = GroupPrefix{"gloo", "default_pg"},
                           .backend = trace::Backend::gloo,
                           .sequence = 1,
                           .timeout_ms = clamped_to_32_bits(error.after("Timed out waiting").number()),
                           .frames = last_tracebacks_[rank]});
  }
}

void TorchLog::read_launcher(Cursor text) {
  if (text.has("failed (exitcode:")) statements_.push_back({.kind = Statement::Kind::launcher_gave_up});
  if (text.has("(local_rank:")) note_ranks(lead_in(text, ":", "(local_rank:").rank().value_or(-1) + 1);
  if (text.has("Root Cause (first observed failure)")) first_failure_.emplace();
  if (!first_failure_) return;
  if (text.has("host  ")) first_failure_->host = text.after("host  ").after(":").word();
  if (const auto rank = lead_in(text, ":", "(local_rank:").rank(); rank && text.has("(local_rank:"))
    first_failure_->rank = GlobalRank{*rank};
  if (!text.has("exitcode  ")) return;
  // SIGABRT is how the watchdog ends a rank that waited, and SIGTERM how launchers do.
  constexpr std::array<std::pair<std::uint64_t, const char*>, 5> kSignals{
      {{4, "SIGILL"}, {7, "SIGBUS"}, {8, "SIGFPE"}, {9, "SIGKILL"}, {11, "SIGSEGV"}}};
  const auto* signal = std::ranges::find(kSignals, text.after("exitcode  ").after(": -").number().value_or(0),
                                         [](const auto& known) { return known.first; });
  if (signal != kSignals.end() && first_failure_->rank) {
    Complaint& complaint = complain(ComplaintKind::killed, static_cast<std::int32_t>(*first_failure_->rank));
    complaint.text = signal->second;
    complaint.host = first_failure_->host;
    complaint.pid = clamped_to_32_bits(text.after("(pid:").number());
  }
  first_failure_.reset();
}

void TorchLog::note_ranks(std::optional<std::int32_t> count) { world_size_ = std::max(world_size_, count.value_or(0)); }

// Each node's launcher gives up in its own time. So an attempt has ended there only if a rank then fails for a second
// time.
void TorchLog::keep_last_attempt() {
  std::size_t start = 0;
  std::size_t last_end = 0;
  std::map<std::int32_t, std::size_t> failures;
  for (std::size_t index = 0; index < statements_.size(); ++index) {
    const Statement& statement = statements_[index];
    if (statement.kind == Statement::Kind::launcher_gave_up) last_end = index;
    if (!statement.rank || statement.is_hearsay || statement.kind == Statement::Kind::counters ||
        statement.complaint.kind == ComplaintKind::killed)
      continue;
    const auto [failure, is_first] = failures.try_emplace(*statement.rank, index);
    if (std::exchange(failure->second, index) < last_end) start = last_end;
  }
  statements_.erase(statements_.begin(), statements_.begin() + static_cast<std::ptrdiff_t>(start));
}

void TorchLog::add_to(Testimony& witness, const Statement& statement, bool places_are_ranks) {
  const GroupPrefix prefix =
      statement.group.value_or(GroupPrefix{std::string(places_are_ranks ? kDefaultGroupKey : ""), ""});
  const bool is_call = statement.kind == Statement::Kind::call;
  // A transfer names no peer, and has a counter of its own.
  const bool is_matched =
      !prefix.key.empty() && !trace::is_point_to_point(statement.signature.operation) &&
      (!is_call || statement.backend != trace::Backend::nccl || statement.signature.operation != Operation::unknown);
  auto group = std::ranges::find(witness.groups, prefix.key, &SeenGroup::key);
  const bool is_known = group != witness.groups.end();
  if (!is_known) {
    witness.groups.push_back({.key = prefix.key,
                              .description = prefix.description,
                              .backend = statement.backend,
                              .place = MemberRank{statement.place}});
    group = std::prev(witness.groups.end());
  }
  const auto index = static_cast<std::uint32_t>(group - witness.groups.begin());
  const auto add_call = [&](std::uint64_t sequence) {
    witness.calls.push_back({.signature = statement.signature,
                             .index = sequence - 1,
                             .group = index,
                             .stack = static_cast<std::uint32_t>(witness.stacks.size()),
                             .timeout_ms = statement.timeout_ms,
                             .progress = trace::Progress::pending,
                             .is_vague = true,
                             .is_unmatched = !is_matched});
    witness.stacks.push_back(stack_of_frames(statement.frames));
  };
  if (is_call && !is_known) {
    add_call(statement.sequence);
    if (is_matched) group->issued = statement.sequence;
  } else if (!is_call && !is_known) {
    if (statement.enqueued > statement.completed) add_call(statement.completed + 1);
    if (is_matched) group->issued = statement.enqueued;
    group->counter_is_doubtful = true;
  } else if (!is_call && group->issued && !statement.is_hearsay) {
    group->issued = std::max(*group->issued, statement.enqueued);
  }
}

Account TorchLog::finish(const std::string& origin) {
  keep_last_attempt();
  std::erase_if(statements_,
                [](const Statement& statement) { return statement.kind == Statement::Kind::launcher_gave_up; });
  // Old releases print no global rank. A rank that shows up twice then means that these are places in several groups.
  std::set<std::int32_t> places;
  bool places_are_ranks = true;
  for (const Statement& statement : statements_) {
    if (statement.kind != Statement::Kind::call || statement.group || statement.is_hearsay) continue;
    if (statement.rank ? *statement.rank != statement.place : !places.insert(statement.place).second)
      places_are_ranks = false;
  }
  // A rank's own word goes before another's, and its timeouts before its counters.
  std::ranges::stable_sort(statements_, {},
                           [](const Statement& statement) { return std::pair(statement.is_hearsay, statement.kind); });

  Account account{.world_size = world_size_};
  std::map<std::int32_t, Testimony> witnesses;
  for (const Statement& statement : statements_) {
    const bool in_default_group = statement.group ? statement.group->key == kDefaultGroupKey : places_are_ranks;
    if (!statement.rank && !in_default_group) {
      if (!statement.is_hearsay) account.notices.emplace("some watchdog lines name no global rank, and were left out");
      continue;
    }
    Testimony& witness = witnesses[statement.rank.value_or(statement.place)];
    if (statement.kind != Statement::Kind::complaint) {
      add_to(witness, statement, places_are_ranks);
      continue;
    }
    // What a rank raises after a timeout follows from it. DDP's own words say more than their exception's type.
    const bool timed_out =
        std::ranges::any_of(witness.calls, [](const SeenCall& call) { return call.timeout_ms != 0; });
    if (timed_out && statement.complaint.kind >= ComplaintKind::raised) continue;
    if (!witness.complaints.empty() && witness.complaints.front().complaint.kind <= statement.complaint.kind) continue;
    witness.complaints = {{statement.complaint, stack_of_frames(statement.frames)}};
  }
  for (auto& [rank, witness] : witnesses) {
    witness.source = Source::torch_log;
    witness.origin = origin;
    witness.rank = GlobalRank{rank};
    witness.latest_time = latest_time_;
    account.testimonies.push_back(std::move(witness));
  }
  return account;
}

}  // namespace whyhang
