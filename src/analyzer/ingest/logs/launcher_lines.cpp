#include "analyzer/ingest/logs/launcher_lines.h"

#include <algorithm>
#include <array>
#include <ranges>
#include <utility>

#include "analyzer/ingest/io/pattern.h"
#include "analyzer/ingest/logs/log_runs.h"

namespace whyhang {
namespace {

// "*** STEP 4711.0 ON node-a CANCELLED AT 2026-03-12T09:41:07 DUE TO TIME LIMIT ***"
std::optional<LogStatement> slurm_cancellation_in(Cursor text) {
  static const Pattern<2> kCancellation(R"(\*\*\* \s*(?:JOB|STEP)\s*\S+\s+(?:ON\s*\S+\s+)?CANCELLED AT\s*(\S*)(.*))");
  const auto found = text.has("CANCELLED AT") ? kCancellation.find(text.rest()) : std::nullopt;
  if (!found) return std::nullopt;
  LogStatement statement{.kind = LogStatement::Kind::cancelled, .time = iso_time_of(found->front().rest())};
  text = found->back();
  constexpr std::array<std::pair<const char*, const char*>, 3> kScheduled{
      {{"DUE TO TIME LIMIT", "Slurm ended the job at its time limit"},
       {"DUE TO PREEMPTION", "Slurm preempted the job"},
       {"DUE TO JOB REQUEUE", "Slurm requeued the job"}}};
  const auto* reason = std::ranges::find_if(kScheduled, [&](const auto& known) { return text.take(known.first); });
  statement.is_scheduled = reason != kScheduled.end();
  statement.reason = statement.is_scheduled             ? reason->second
                     : text.take("DUE TO NODE FAILURE") ? "Slurm ended the job because one of its nodes failed"
                                                        : "Slurm cancelled the job";
  return statement;
}

// SIGABRT is how the watchdog ends a rank that waited, and SIGTERM how launchers do.
const char* name_of_crash(std::uint64_t signal) {
  constexpr std::array<std::pair<std::uint64_t, const char*>, 5> kSignals{
      {{4, "SIGILL"}, {7, "SIGBUS"}, {8, "SIGFPE"}, {9, "SIGKILL"}, {11, "SIGSEGV"}}};
  const auto* found = std::ranges::find(kSignals, signal, [](const auto& known) { return known.first; });
  return found == kSignals.end() ? nullptr : found->second;
}

// The value in a row such as "  host      : node-b".
Cursor value_of_row(Cursor text, std::string_view name) {
  while (text.skip_past(name)) {
    if (Cursor value = text; text.rest().starts_with(' ') && value.take(":")) return value;
  }
  return Cursor("");
}

std::uint32_t pid_in(Cursor text) { return static_cast<std::uint32_t>(text.after("(pid:").number().value_or(0)); }

}  // namespace

void LauncherLines::add_line(Cursor text, LogStatements& statements) {
  if (auto cancellation = slurm_cancellation_in(text)) statements.push_back(std::move(*cancellation));
  if (text.after("srun: error: ").after(": task").has(": Exited with exit code ") ||
      text.after(":sigkill_handler] ").has(" exits with return code = "))
    statements.push_back({.kind = LogStatement::Kind::rank_exited});
  if (text.has(" detected that one or more processes exited with non-zero status"))
    statements.push_back({.kind = LogStatement::Kind::job_ended});
  read_torchrun(text, statements);
  read_summary(text, statements);
}

void LauncherLines::read_torchrun(Cursor text, LogStatements& statements) {
  using enum LogStatement::Kind;
  if (text.has("Setting OMP_NUM_THREADS environment variable for each process") ||
      text.has("] Rendezvous complete for workers.")) {
    statements.push_back({.kind = run_started});
    ranks_signalled_ = 0;
  }
  if (Cursor rest = text.after("Sending process "); rest.number() && rest.take("closing signal"))
    ranks_signalled_ = std::min(ranks_signalled_ + 1, kMaxRanks);
  if (text.has(" death signal, shutting down workers"))
    statements.push_back({.kind = launcher_signalled, .reason = "torchrun was told to stop the job"});

  static const Pattern<2> kFailure(R"(failed \(exitcode:\s*(?:-(\d+)|\d+)\) local_rank:\s*(\d+))");
  auto failure = text.has("failed (exitcode:") ? kFailure.find(text.rest()) : std::nullopt;
  const auto local_rank = failure ? failure->back().rank() : std::nullopt;
  if (!local_rank) return;
  statements.push_back({.kind = launcher_gave_up,
                        .place = *local_rank,
                        .reported_fault = {.pid = pid_in(text)},
                        .signal = failure->front().number().value_or(0),
                        .ranks_on_node = std::max(*local_rank, std::exchange(ranks_signalled_, 0)) + 1});
}

// The summary comes after the line with which its launcher gave up, and is filed with that.
void LauncherLines::read_summary(Cursor text, LogStatements& statements) {
  if (text.has("Root Cause (first observed failure)")) failure_ = {.is_root_cause = true};
  if (Cursor host = value_of_row(text, "host"); !host.rest().empty()) failure_.host = host.word();
  Cursor row = value_of_row(text, "rank");
  if (const auto rank = row.rank(); rank && row.take("(local_rank:")) {
    failure_.rank = rank;
    failure_.local_rank = row.rank().value_or(0);
    world_size_ = std::max(world_size_, *rank + 1);
  }
  Cursor status = value_of_row(text, "exitcode");
  if (status.rest().empty()) return;
  const Failure failure = std::exchange(failure_, {});
  if (!failure.is_root_cause || !failure.rank) return;

  constexpr std::size_t kMaxStatementsBetween = 10'000;
  const ReportedFault process{.rank = GlobalRank{*failure.rank}, .host = failure.host, .pid = pid_in(status)};
  const auto recent = std::views::reverse(statements) | std::views::take(kMaxStatementsBetween);
  const auto own = std::ranges::find_if(recent, [&](const LogStatement& statement) {
    return statement.kind == LogStatement::Kind::launcher_gave_up && statement.reported_fault.pid == process.pid &&
           !statement.rank;
  });
  LogStatement& launcher =
      own != recent.end() ? *own : statements.emplace_back(LogStatement{.kind = LogStatement::Kind::launcher_gave_up});
  const std::uint64_t signal = status.take("-") ? status.number().value_or(0) : 0;
  launcher.rank = failure.rank;
  launcher.place = failure.local_rank;
  launcher.ranks_on_node = std::max(launcher.ranks_on_node, failure.local_rank + 1);
  launcher.world_size = std::max(launcher.world_size, std::exchange(world_size_, 0));
  launcher.reported_fault = process;
  launcher.signal = signal;
  if (name_of_crash(signal) == nullptr) return;
  launcher.reported_fault.kind = ReportedFaultKind::killed;
  launcher.reported_fault.text = name_of_crash(signal);
}

}  // namespace whyhang
