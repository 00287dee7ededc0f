// Makes one account of what the logs of PyTorch and the launchers say.

#include <fmt/format.h>

#include <algorithm>
#include <csignal>
#include <map>
#include <ranges>
#include <utility>

#include "analyzer/ingest/common/latest_run.h"
#include "analyzer/ingest/common/torch_names.h"
#include "analyzer/ingest/logs/log_runs.h"

namespace whyhang {
namespace {

using StatementKind = LogStatement::Kind;

auto statements_of(std::vector<LoggedRun>& logs) {
  return logs | std::views::transform(&LoggedRun::statements) | std::views::join;
}

bool is_crash(const LogStatement& statement) {
  return statement.kind == StatementKind::launcher_gave_up &&
         statement.reported_fault.kind == ReportedFaultKind::killed;
}

bool is_firm_cause(const LogStatement& statement) {
  return (statement.kind == StatementKind::reported_fault && !statement.may_follow) || is_crash(statement);
}

bool is_end_from_outside(const LogStatement& statement) {
  return statement.kind == StatementKind::cancelled || statement.kind == StatementKind::launcher_signalled;
}

std::string describe_exception(const LogStatement& statement) {
  const ReportedFault& reported_fault = statement.reported_fault;
  return fmt::format("rank {} raised {}{}{}", *statement.rank, reported_fault.text,
                     reported_fault.message.empty() ? "" : ": ", reported_fault.message);
}

// What Slurm's signals make of the ranks is no fault of theirs. A fault that came first stands.
void discount_cancellation(std::vector<LoggedRun>& logs, Account& account) {
  std::optional<LogStatement> end;
  for (const LogStatement& statement : statements_of(logs)) {
    if (is_end_from_outside(statement) && (!end || end->kind != StatementKind::cancelled)) end = statement;
  }
  if (!end) return;
  std::string first_effect;
  bool failed_first = false;
  for (LoggedRun& log : logs) {
    const auto cancellation = std::ranges::find(log.statements, StatementKind::cancelled, &LogStatement::kind);
    for (auto statement = log.statements.begin(); statement != log.statements.end(); ++statement) {
      const bool is_afterwards = statement > cancellation;
      // The other nodes' logs may lack Slurm's line.
      const bool is_by_slurm =
          statement->signal == SIGKILL && end->is_scheduled && cancellation == log.statements.end();
      if (is_crash(*statement) && (is_afterwards || is_by_slurm)) statement->reported_fault = {};
      if (is_afterwards && statement->kind == StatementKind::reported_fault &&
          statement->reported_fault.kind >= ReportedFaultKind::raised) {
        if (first_effect.empty() && statement->is_uncaught) first_effect = describe_exception(*statement);
        statement->kind = StatementKind::consequence;
      }
      const bool has_given_up = statement->kind == StatementKind::launcher_gave_up && !is_afterwards &&
                                !end->is_scheduled && statement->signal != SIGTERM;
      failed_first = failed_first || has_given_up || statement->is_timeout() || is_firm_cause(*statement);
    }
  }
  if (failed_first) return;
  for (LoggedRun& log : logs) {
    std::erase_if(log.statements, [](const LogStatement& statement) {
      return statement.is_broken_connection() || statement.may_follow;
    });
  }
  account.was_ended_from_outside = true;
  account.notices.insert(fmt::format("{}, and no rank had failed or timed out by then{}", end->reason,
                                     first_effect.empty() ? "" : "; after that, " + first_effect));
}

// PyTorch prints no rank before a process has its group, or as an exception ends it outside Python. torchrun's summary
// then says who failed first.
void attribute_device_error(LoggedRun& log) {
  const auto error = std::ranges::find(log.machines.events, MachineEventKind::device_error,
                                       [](const LoggedEvent& logged) { return logged.event.kind; });
  if (error == log.machines.events.end() || std::ranges::any_of(log.statements, is_firm_cause)) return;
  const auto names_a_rank = [](const LogStatement& statement) {
    return statement.kind == StatementKind::launcher_gave_up && statement.rank;
  };
  if (error->event.rank || std::ranges::count_if(log.statements, names_a_rank) != 1) return;
  const LogStatement& launcher = *std::ranges::find_if(log.statements, names_a_rank);
  const bool has_other_end = std::ranges::any_of(log.statements, [&](const LogStatement& statement) {
    return statement.rank == launcher.rank && (statement.is_timeout() || statement.is_uncaught);
  });
  if (!has_other_end) error->event.rank = launcher.reported_fault.rank;
}

// An exception that may be a consequence is taken for one if something else can be the cause.
void settle_doubtful_reported_faults(std::vector<LoggedRun>& logs) {
  const bool has_cause = std::ranges::any_of(statements_of(logs), is_firm_cause);
  for (LoggedRun& log : logs) {
    bool has_timed_out = false;
    for (LogStatement& statement : log.statements) {
      has_timed_out = has_timed_out || statement.is_timeout();
      if (statement.may_follow && (has_cause || has_timed_out)) statement.kind = StatementKind::consequence;
    }
  }
}

SeenStack stack_of_frames(const std::vector<SeenFrame>& innermost_first) {
  std::vector<FrameView> views;
  views.reserve(innermost_first.size());
  for (const SeenFrame& frame : innermost_first) views.push_back({frame.file, frame.function, frame.line});
  return stack_of(views);
}

void add_call_or_counters(Observation& observation, const LogStatement& statement, bool places_are_ranks) {
  const LoggedGroup named =
      statement.group.value_or(LoggedGroup{std::string(places_are_ranks ? kDefaultGroupKey : ""), ""});
  const bool is_call = statement.kind == StatementKind::call;
  const BackendName backend = backend_named(statement.backend);
  // A transfer names no peer, and has a counter of its own.
  const bool is_matched =
      !named.key.empty() && !trace::is_point_to_point(statement.signature.operation) &&
      (!is_call || !backend.runs_on_device || statement.signature.operation != trace::Operation::unknown);
  auto group = std::ranges::find(observation.groups, named.key, &SeenGroup::key);
  const bool is_known = group != observation.groups.end();
  if (!is_known) {
    observation.groups.push_back(
        {.key = named.key, .description = named.description, .backend = backend, .place = MemberRank{statement.place}});
    group = std::prev(observation.groups.end());
  }
  const auto index = static_cast<std::uint32_t>(group - observation.groups.begin());
  const auto add_call = [&](std::uint64_t sequence) {
    observation.calls.push_back({.signature = statement.signature,
                                 .index = sequence - 1,
                                 .group = index,
                                 .stack = static_cast<std::uint32_t>(observation.stacks.size()),
                                 .timeout_ms = statement.timeout_ms,
                                 .progress = trace::Progress::pending,
                                 .is_vague = true,
                                 .is_unmatched = !is_matched});
    observation.stacks.push_back(stack_of_frames(statement.frames));
  };
  if (is_call && !is_known) {
    add_call(statement.sequence);
    if (is_matched) group->issued = statement.sequence;
  } else if (!is_call && !is_known) {
    if (statement.enqueued > statement.completed) add_call(statement.completed + 1);
    if (is_matched) group->issued = statement.enqueued;
    group->counter_is_doubtful = true;
  } else if (!is_call && group->issued && !statement.is_secondhand) {
    group->issued = std::max(*group->issued, statement.enqueued);
  }
}

// What a rank raises after a timeout follows from it. DDP's own words say more than their exception's type.
void add_reported_fault(Observation& observation, const LogStatement& statement) {
  const bool timed_out =
      std::ranges::any_of(observation.calls, [](const SeenCall& call) { return call.timeout_ms != 0; });
  if (timed_out && statement.reported_fault.kind >= ReportedFaultKind::raised) return;
  if (!observation.reported_faults.empty() &&
      observation.reported_faults.front().reported_fault.kind <= statement.reported_fault.kind)
    return;
  observation.reported_faults = {{statement.reported_fault, stack_of_frames(statement.frames)}};
  observation.reported_faults.front().reported_fault.may_follow = statement.may_follow;
}

// Old releases print no global rank. A rank that shows up twice then means that these are places in several groups.
bool places_are_global_ranks(const LogStatements& statements) {
  std::set<std::int32_t> places;
  return std::ranges::all_of(statements, [&](const LogStatement& statement) {
    if (statement.kind != StatementKind::call || statement.group || statement.is_secondhand) return true;
    return statement.rank ? *statement.rank == statement.place : places.insert(statement.place).second;
  });
}

void add_observations(LoggedRun& log, Account& account) {
  const bool places_are_ranks = places_are_global_ranks(log.statements);
  // A rank's own word goes before another's, and its timeouts before its counters.
  std::ranges::stable_sort(log.statements, {}, [](const LogStatement& statement) {
    return std::pair(statement.is_secondhand, statement.kind);
  });
  std::map<std::int32_t, Observation> observations;
  for (const LogStatement& statement : log.statements) {
    WHYHANG_ASSERT(!is_crash(statement) || statement.rank);
    if (is_crash(statement)) add_reported_fault(observations[*statement.rank], statement);
    if (!statement.is_of_a_rank()) continue;
    const bool in_default_group = statement.group ? statement.group->key == kDefaultGroupKey : places_are_ranks;
    if (!statement.rank && !in_default_group) {
      if (!statement.is_secondhand)
        account.notices.emplace("some watchdog lines name no global rank, and were left out");
      continue;
    }
    Observation& observation = observations[statement.rank.value_or(statement.place)];
    if (statement.kind == StatementKind::call || statement.kind == StatementKind::counters)
      add_call_or_counters(observation, statement, places_are_ranks);
    if (statement.kind == StatementKind::reported_fault) add_reported_fault(observation, statement);
    observation.may_wait_unseen = observation.may_wait_unseen || statement.kind == StatementKind::cut_off ||
                                  (statement.kind == StatementKind::consequence && statement.was_in_a_call);
  }
  for (const LogStatement& launcher : log.statements) {
    const auto observation = launcher.kind == StatementKind::launcher_gave_up && launcher.rank
                                 ? observations.find(*launcher.rank)
                                 : observations.end();
    if (observation == observations.end()) continue;
    std::tie(observation->second.host, observation->second.pid) =
        std::tie(launcher.reported_fault.host, launcher.reported_fault.pid);
    for (SeenFault& seen : observation->second.reported_faults)
      std::tie(seen.reported_fault.host, seen.reported_fault.pid) =
          std::tie(launcher.reported_fault.host, launcher.reported_fault.pid);
  }
  for (auto& [rank, observation] : observations) {
    observation.source = Source::torch_log;
    observation.origin = log.origin;
    observation.rank = GlobalRank{rank};
    observation.latest_time = log.latest_time;
    account.observations.push_back(std::move(observation));
  }
}

void note_gaps(const LoggedRun& log, Account& account) {
  if (log.follows_other_runs)
    account.notices.insert(fmt::format("{} holds several runs, and only the last was read", log.origin));
  if (log.has_folded_lines) {
    account.notices.emplace(
        "Ray has folded the lines of some ranks into counts of repeats, so a rank's silence means nothing; set "
        "RAY_DEDUP_LOGS=0, or give the workers' own logs");
  }
  account.has_unreadable_rank = account.has_unreadable_rank || log.has_folded_lines || log.lacks_its_end;
}

}  // namespace

bool is_evidence(const LoggedRun& log) {
  return log.follows_other_runs || !log.machines.events.empty() || !log.machines.nodes_by_pod.empty() ||
         std::ranges::any_of(log.statements, [](const LogStatement& statement) {
           return statement.is_of_a_rank() || is_crash(statement) || is_end_from_outside(statement);
         });
}

Account account_of_torch_logs(std::vector<LoggedRun>& logs, std::vector<Skipped>& skipped) {
  Account account;
  for (const std::string& origin : drop_earlier_runs(logs)) skipped.push_back({origin, "is of an earlier run"});
  for (LoggedRun& log : logs) {
    for (const LogStatement& statement : log.statements)
      log.world_size = std::max(log.world_size, statement.world_size);
  }
  discount_cancellation(logs, account);
  settle_doubtful_reported_faults(logs);
  for (LoggedRun& log : logs) {
    if (account.was_ended_from_outside) {
      std::erase_if(log.machines.events,
                    [](const LoggedEvent& logged) { return logged.event.kind >= MachineEventKind::device_error; });
    }
    attribute_device_error(log);
  }
  const auto all = statements_of(logs);
  account.has_failure = std::ranges::any_of(
      all, [](const LogStatement& statement) { return statement.is_of_a_rank() || is_crash(statement); });
  const auto error = std::ranges::find_if(
      all, [](const LogStatement& statement) { return statement.is_uncaught && statement.is_broken_connection(); });
  if (error != all.end() && std::ranges::none_of(all, [](const LogStatement& statement) {
        return statement.kind == StatementKind::reported_fault || is_crash(statement) || statement.is_timeout();
      }))
    account.notices.insert(
        fmt::format("no cause is logged, only what may follow from one: {}", describe_exception(*error)));

  std::map<std::string, std::int32_t> world_sizes;
  for (LoggedRun& log : logs) {
    const std::size_t before = account.observations.size();
    add_observations(log, account);
    if (is_evidence(log)) note_gaps(log, account);
    world_sizes[log.origin] = log.world_size;
    // A log with no statement may be the one of the rank at fault.
    if (account.observations.size() == before) account.world_size = std::max(account.world_size, log.world_size);
  }
  keep_latest_run(account.observations, [](const Observation& observation) { return observation.origin; }, skipped);
  for (const Observation& observation : account.observations)
    account.world_size = std::max(account.world_size, world_sizes[observation.origin]);
  return account;
}

}  // namespace whyhang
