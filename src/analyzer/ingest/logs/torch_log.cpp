// A message is known by its format, anywhere in a line, so what a launcher puts in front does not matter. PyTorch's own
// `[rankN]:` gives the global rank; `Rank N` within a message is a place in a group.
#include "analyzer/ingest/logs/torch_log.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <cstring>
#include <ranges>
#include <utility>

#include "analyzer/ingest/common/torch_names.h"
#include "analyzer/ingest/io/limits.h"
#include "analyzer/ingest/io/pattern.h"
#include "analyzer/ingest/logs/log_runs.h"

namespace whyhang {
namespace {

using trace::Operation;
using Statement = LogStatement;

constexpr std::size_t kMaxStatements = 1'000'000;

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

// "[PG ID 2 PG GUID 3(dense) Rank 4]", "[PG 0 (default_pg) Rank 3]" or "[Rank 4]"
std::optional<Statement> statement_of_watchdog(Cursor text, std::optional<std::int32_t> rank) {
  Statement statement{.rank = rank};
  if (Cursor prefix(text.after("[PG").word("]")); !prefix.rest().empty()) {
    const bool is_global = prefix.skip_past("GUID");
    const std::string_view key = prefix.word(" (");
    statement.group = {std::string(is_global || key == kDefaultGroupKey ? key : ""),
                       std::string(prefix.take("(") ? prefix.word(")") : "")};
  }
  Cursor rest = text.after("Rank ");
  const auto place = rest.rank();
  if (!place || !rest.take("]")) return std::nullopt;
  statement.place = *place;
  if (statement.group && statement.group->key == kDefaultGroupKey) statement.rank = place;
  return statement;
}

// Other backends copy the lines of NCCL's, with their own names in "WorkXCCL(" and "ProcessGroupXCCL.cpp".
std::string backend_in(Cursor text) {
  static const Pattern<1> kWork(R"(Work(\w+)\(SeqNum=)");
  static const Pattern<1> kFile(R"(ProcessGroup(\w+)\.cpp:)");
  std::string name(kWork.group_in(text.rest()).rest());
  if (name.empty()) name = kFile.group_in(text.rest()).rest();
  std::ranges::transform(name, name.begin(), [](unsigned char letter) { return std::tolower(letter); });
  return name.empty() ? "nccl" : name;
}

}  // namespace

// Writers that share a pipe can run into each other's lines. Of two prefixes in a row, the first is torchrun's.
void TorchLog::add_line(std::string_view line, bool is_folded) {
  if (statements_.size() >= kMaxStatements) {
    *this = {};
    throw InputError(fmt::format("holds more than {} of PyTorch's errors, which is the limit; give its last run alone",
                                 kMaxStatements));
  }
  is_in_folded_line_ = is_folded;
  machines_.add_line(Cursor(line), statements_.size());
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

void TorchLog::note_restart() {
  statements_.push_back({.kind = Statement::Kind::run_started});
  world_size_ = 0;
}

LogTime TorchLog::advance_clock(LogTime time) {
  constexpr LogTime kLongestDelayOfALine = 60;
  time = in_year_of(clock_.value_or(time), time);
  if (clock_ && time < *clock_ - kLongestDelayOfALine) {
    if (part_starts_.back() < statements_.size()) part_starts_.push_back(statements_.size());
    first_without_deadline_ = statements_.size();
  }
  for (; first_without_deadline_ < statements_.size(); ++first_without_deadline_) {
    std::optional<LogTime>& deadline = statements_[first_without_deadline_].deadline;
    deadline = deadline.value_or(time);
  }
  clock_ = time;
  latest_time_ = std::max(latest_time_, time);
  return time;
}

void TorchLog::add_message(std::string_view text, std::optional<std::int32_t> rank) {
  if (rank) note_ranks(*rank + 1);
  std::optional<LogTime> time = log_time_in(text);
  if (time) time = advance_clock(*time);
  const std::size_t before = statements_.size();
  read_message(text, rank);
  for (Statement& statement : std::span(statements_).subspan(before)) {
    statement.time = statement.time ? in_year_of(clock_.value_or(*statement.time), *statement.time) : time;
    statement.deadline = statement.time;
    // The lines before a start are an earlier run's.
    const std::int32_t world_size = std::exchange(world_size_, 0);
    if (statement.kind != Statement::Kind::run_started)
      statement.world_size = std::max(statement.world_size, world_size);
  }
  if (is_in_folded_line_ && (rank || statements_.size() > before)) last_folded_ = statements_.size();
}

void TorchLog::read_message(std::string_view text, std::optional<std::int32_t> rank) {
  if (rank) {
    Tracebacks::Line line = tracebacks_.add_line(text, *rank);
    // PyTorch's messages come as a RuntimeError or as one of its own classes. Any other text is the job's.
    const bool is_the_jobs = line.is_frame || (line.exception && line.exception->type != "RuntimeError" &&
                                               source_of(*line.exception) == ErrorSource::job);
    if (line.exception) add_exception(std::move(*line.exception), *rank);
    if (is_the_jobs) return;
  }
  const Cursor cursor(text);
  // Only for speed: each of these formats holds one of the three.
  if (cursor.has("ank") || cursor.has("ready twice") || cursor.has("collective #")) {
    if (read_watchdog(cursor, rank) || read_device_error(cursor, rank) || read_nameless_timeout(cursor, rank) ||
        read_debug_checks(cursor, rank) || read_ddp_error(cursor, rank))
      return;
  }
  if (!read_stack_of_failed_call(cursor, rank)) launcher_.add_line(cursor, statements_);
}

bool TorchLog::read_stack_of_failed_call(Cursor text, std::optional<std::int32_t> rank) {
  if (text.has("Stack trace of the failed collective:")) {
    const auto own = std::ranges::find_if(statements_.rbegin(), statements_.rend(), [&](const Statement& statement) {
      return statement.kind == Statement::Kind::call && statement.rank == rank;
    });
    if (own != statements_.rend() && own->frames.empty()) awaiting_frames_ = statements_.rend() - own - 1;
    return true;
  }
  if (!awaiting_frames_) return false;
  // "#2 main from train.py:15"
  Cursor frame = text.after("#");
  const bool is_next = frame.number() == statements_[*awaiting_frames_].frames.size();
  const std::string_view function = frame.word();
  if (is_next && frame.take("from")) {
    const std::string_view file = frame.word(":");
    statements_[*awaiting_frames_].frames.push_back(
        {std::string(file), std::string(function), clamped_to_32_bits(frame.after(":").number())});
    return true;
  }
  if (text.rest().empty() || rank || !frame.rest().empty()) awaiting_frames_.reset();
  return false;
}

bool TorchLog::read_watchdog(Cursor text, std::optional<std::int32_t> rank) {
  const bool is_timeout = text.has("] Watchdog caught collective operation timeout");
  if (!is_timeout && !text.has(" last enqueued ") && !text.has(" Last enqueued ")) return false;
  std::optional<Statement> prefix = statement_of_watchdog(text, rank);
  if (!prefix) return false;
  Statement& statement = *prefix;
  statement.kind = is_timeout ? Statement::Kind::call : Statement::Kind::counters;
  statement.backend = backend_in(text);
  const auto add_as_cut_off = [&] {
    if (statement.rank) statements_.push_back({.kind = Statement::Kind::cut_off, .rank = statement.rank});
    return true;
  };

  if (is_timeout) {
    // Some releases name no group before they repeat the message, as they end the process.
    statement.is_secondhand = text.has("terminated with exception") || text.has("what():");
    statement.sequence = text.after("SeqNum=").number().value_or(0);
    const std::string_view operation = text.after("OpType=").word(",)");
    statement.signature.operation = operation_named(operation);
    const bool counts_output = statement.signature.operation == Operation::reduce_scatter;
    const bool must_agree =
        !operation.ends_with("COALESCED") &&
        (needs_all_members(statement.signature.operation) || statement.signature.operation == Operation::broadcast);
    if (must_agree)
      statement.signature.count =
          text.after(counts_output ? "NumelOut=" : "NumelIn=").number().value_or(trace::kNoCount);
    // A line that was cut off may end within a number.
    Cursor timeout = text.after("Timeout(ms)=");
    const auto timeout_ms = timeout.number();
    if (!timeout.rest().empty()) statement.timeout_ms = clamped_to_32_bits(timeout_ms);
    if (statement.sequence == 0 || statement.sequence > kHighestSequence || statement.timeout_ms == 0)
      return add_as_cut_off();
  } else {
    if (!text.after("ast completed").after(":").take("-") && !text.after("ast completed").after(":").number())
      return add_as_cut_off();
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
    if (!is_same_call || (is_timeout && !statement.is_secondhand)) continue;
    if (!earlier.group && (rank || !earlier.rank)) earlier.group = statement.group;
    if (is_timeout) return true;
    if (earlier.rank == statement.rank) break;
  }
  statements_.push_back(std::move(statement));
  return true;
}

// The watchdog polls the device, so it may meet a CUDA error before the rank's own thread does.
bool TorchLog::read_device_error(Cursor text, std::optional<std::int32_t> rank) {
  Cursor error = text.after("watchdog thread terminated with exception:");
  if (const auto statement = statement_of_watchdog(text, rank)) rank = statement->rank;
  if (error.rest().empty()) error = text.after("[TC]").after("] Timeout watchdog caught exception:");
  const std::string_view runtime = error.word();
  if (!rank || (runtime != "CUDA" && runtime != "HIP") || !(error.take("error:") || error.take("driver error:")))
    return false;
  ReportedFault& reported_fault = add_fault(ReportedFaultKind::device_error, *rank);
  reported_fault.text = fmt::format("{} error", runtime);
  reported_fault.message = shortened_message(error.word(""));
  statements_.back().frames.clear();
  statements_.back().is_secondhand = text.has("what():");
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
                         .group = LoggedGroup{std::string(name), ""},
                         .backend = backend_in(text),
                         .sequence = 1,
                         .timeout_ms = clamped_to_32_bits(fields.number())});
  return true;
}

// "Rank 0 is running collective: CollectiveFingerPrint(SequenceNumber=3, OpType=ALLREDUCE, TensorShape=[2, 8], ..."
void TorchLog::add_fingerprint(Cursor text, bool is_secondhand) {
  const auto place = text.rank();
  if (!place || !text.take("is running collective")) return;
  Cursor fields(text.after("(").word(")"));
  Statement statement{.kind = Statement::Kind::call,
                      .rank = place,
                      .place = *place,
                      .group = LoggedGroup{"checked", "default_pg"},
                      .is_secondhand = is_secondhand};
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
  const auto add_absent = [&](const std::vector<std::int32_t>& ranks, const LoggedGroup& group, const char* backend,
                              std::uint64_t made) {
    for (const std::int32_t absent : ranks) {
      statements_.push_back({.kind = Statement::Kind::counters,
                             .rank = absent,
                             .place = absent,
                             .group = group,
                             .backend = backend,
                             .enqueued = made,
                             .completed = made,
                             .is_secondhand = true});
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
    const LoggedGroup group{"monitored", "default_pg"};
    Cursor absent = lead_in(text, "Rank", kFailed);
    absent.take("s");
    statements_.push_back({.kind = Statement::Kind::call,
                           .rank = 0,
                           .group = group,
                           .backend = "gloo",
                           .sequence = 1,
                           .signature = {.operation = Operation::barrier},
                           .timeout_ms = clamped_to_32_bits(text.after(kFailed).number()),
                           .frames = frames_of_last_exception(0)});
    add_absent(list_of_ranks(absent), group, "gloo", 0);
    return true;
  }
  if (constexpr std::string_view kFinished = "] finished collective #"; text.has(kFinished)) {
    const auto last =
        std::ranges::find(statements_.rbegin(), statements_.rend(), Statement::Kind::call, &Statement::kind);
    if (last == statements_.rend() || last->rank.value_or(last->place) != last->place ||
        (last->group && last->group->key != kDefaultGroupKey))
      return true;
    add_absent(list_of_ranks(lead_in(text, "[", kFinished)), {std::string(kDefaultGroupKey), ""}, "nccl",
               std::min(text.after(kFinished).number().value_or(0), kHighestSequence));
    return true;
  }
  if (const auto peers = text.after("connected peer ranks is :").rank()) note_ranks(*peers + 1);
  note_ranks(text.after(" nranks ").rank());
  return false;
}

std::vector<SeenFrame> TorchLog::frames_of_last_exception(std::int32_t rank) const {
  const auto found = last_exceptions_.find(rank);
  return found == last_exceptions_.end() ? std::vector<SeenFrame>{} : statements_[found->second].frames;
}

ReportedFault& TorchLog::add_fault(ReportedFaultKind kind, std::int32_t rank) {
  statements_.push_back({.kind = Statement::Kind::reported_fault,
                         .rank = rank,
                         .frames = frames_of_last_exception(rank),
                         .reported_fault = {.kind = kind, .rank = GlobalRank{rank}}});
  return statements_.back().reported_fault;
}

bool TorchLog::read_ddp_error(Cursor text, std::optional<std::int32_t> rank) {
  if (Cursor lacking = text.after("which did not receive grad for rank"); !lacking.rest().empty()) {
    const auto place = lacking.rank();
    if (!place || !lacking.take(":")) return true;
    const bool are_indices = text.has("Parameter indices");
    ReportedFault& reported_fault = add_fault(ReportedFaultKind::unused_parameters, rank.value_or(*place));
    while (!(lacking.take("...") || lacking.rest().empty())) {
      const std::string_view name = lacking.word(" ,");
      if (!name.empty()) reported_fault.parameters.push_back((are_indices ? "#" : "") + std::string(name));
      if (!lacking.take(",") && (!are_indices || name.empty())) break;
    }
    return true;
  }
  if (Cursor twice = text.after("Parameter at index"); const auto index = twice.number()) {
    const std::string_view name = twice.take("with name") ? twice.word() : "";
    if (!rank || !twice.take("has been marked as ready twice")) return false;
    add_fault(ReportedFaultKind::ready_twice, *rank).parameters = {name.empty() ? fmt::format("#{}", *index)
                                                                                : std::string(name)};
    return true;
  }
  if (Cursor own = text.after("DDP expects same model across all ranks, but Rank"); !own.rest().empty()) {
    const auto place = own.rank();
    const auto count = own.after("has").number();
    if (place && count)
      add_fault(ReportedFaultKind::model_mismatch, rank.value_or(*place)).text = std::to_string(*count);
    return true;
  }
  return false;
}

void TorchLog::add_exception(LoggedException exception, std::int32_t rank) {
  const ErrorSource source = source_of(exception);
  const bool reports_a_fault = source == ErrorSource::job || source == ErrorSource::call_of_any_kind;
  Statement statement{.kind = reports_a_fault ? Statement::Kind::reported_fault : Statement::Kind::consequence,
                      .rank = rank,
                      .place = rank,
                      .frames = std::move(exception.frames),
                      .reported_fault = {.kind = ReportedFaultKind::raised,
                                         .rank = GlobalRank{rank},
                                         .text = exception.type,
                                         .message = exception.message},
                      .is_uncaught = true};
  if (source == ErrorSource::gloo) {
    statement.kind = Statement::Kind::call;
    statement.group = LoggedGroup{"gloo", "default_pg"};
    statement.backend = "gloo";
    statement.sequence = 1;
    statement.timeout_ms = clamped_to_32_bits(Cursor(exception.message).after("] Timed out waiting").number());
  }
  statement.was_in_a_call = source != ErrorSource::job && source != ErrorSource::signal;
  statement.may_follow = reports_a_fault && (source == ErrorSource::call_of_any_kind || launcher_.is_ending_ranks());

  const auto last = last_exceptions_.find(rank);
  if (exception.link == LoggedException::Link::none || last == last_exceptions_.end()) {
    last_exceptions_[rank] = statements_.size();
    statements_.push_back(std::move(statement));
    return;
  }
  // Of a chain, the first says why the rank left its course. If its handler then failed in a call, the first may have
  // been harmless.
  Statement& first = statements_[last->second];
  if (first.kind != Statement::Kind::reported_fault) return;
  if (!reports_a_fault) {
    first.may_follow = first.may_follow || statement.was_in_a_call;
    statement.is_uncaught = false;
    statements_.push_back(std::move(statement));
  } else if (exception.link == LoggedException::Link::original) {
    first.reported_fault = statement.reported_fault;
    first.frames = statement.frames;
  }
}

void TorchLog::note_ranks(std::optional<std::int32_t> count) { world_size_ = std::max(world_size_, count.value_or(0)); }

LoggedRun TorchLog::finish(const std::string& origin) {
  LoggedRun run{
      .origin = origin, .machines = machines_.finish(origin), .world_size = world_size_, .latest_time = latest_time_};
  part_starts_.push_back(statements_.size());
  std::size_t first_kept = 0;
  for (std::size_t index = 0; index + 1 < part_starts_.size(); ++index) {
    const std::span part = std::span(statements_).first(part_starts_[index + 1]).subspan(part_starts_[index]);
    const std::size_t start = start_of_last_run(part);
    WHYHANG_ASSERT(start <= part.size());
    if (index == 0) first_kept = start;
    const bool begins_at_a_start = start < part.size() && part[start].kind == Statement::Kind::run_started;
    std::erase_if(run.machines.events, [&](const LoggedEvent& logged) {
      const bool is_in_part = index == 0 || logged.position > part_starts_[index];
      return !logged.is_from_kernel && is_in_part &&
             logged.position < part_starts_[index] + start + (begins_at_a_start ? 1 : 0);
    });
    run.follows_other_runs = run.follows_other_runs || std::ranges::any_of(part.first(start), &Statement::is_of_a_rank);
    std::ranges::move(part.subspan(start), std::back_inserter(run.statements));
  }
  run.has_folded_lines = last_folded_ && (*last_folded_ > first_kept || first_kept == 0);
  return run;
}

}  // namespace whyhang
