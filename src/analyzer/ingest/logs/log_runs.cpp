// A run is over when a launcher starts anew, or when a rank is heard from that is known to have ended. One launcher's
// giving up is not enough: the ranks of other nodes time out long after it, and its failure is their cause.
#include "analyzer/ingest/logs/log_runs.h"

#include <algorithm>
#include <array>
#include <map>
#include <set>
#include <utility>

#include "analyzer/ingest/io/cursor.h"

namespace whyhang {
namespace {

using StatementKind = LogStatement::Kind;

constexpr LogTime kSecondsOfMinute = 60;
constexpr LogTime kSecondsOfHour = 60 * kSecondsOfMinute;
constexpr LogTime kSecondsOfDay = 24 * kSecondsOfHour;
constexpr LogTime kSecondsOfYear = 365 * kSecondsOfDay;
// Between the launchers of one job.
constexpr LogTime kLongestStaggeredStart = 10 * kSecondsOfMinute;
// Between Slurm's first signal and its last.
constexpr LogTime kLongestGracePeriod = 5 * kSecondsOfMinute;
// How long the peers of a rank that has ended may work before they need it.
constexpr LogTime kLongestWorkAlone = kSecondsOfHour;
constexpr std::int32_t kMaxRanksOfNode = 1024;
constexpr std::size_t kMaxConsequences = 65'536;

// `clock` is at "02:54:39".
std::optional<LogTime> log_time_of(std::uint64_t month, std::uint64_t day, Cursor clock) {
  constexpr std::array<LogTime, 12> kDaysBefore{0, 31, 59, 90, 120, 151, 181, 212, 243, 273, 304, 334};
  if (month < 1 || month > kDaysBefore.size() || day < 1 || day > 31) return std::nullopt;
  LogTime time = kSecondsOfYear + ((kDaysBefore[month - 1] + static_cast<LogTime>(day)) * kSecondsOfDay);
  for (const LogTime unit : {kSecondsOfHour, kSecondsOfMinute, LogTime{1}}) {
    const auto count = clock.number();
    if (!count || *count > 60 || (unit != 1 && !clock.take(":"))) return std::nullopt;
    time += static_cast<LogTime>(*count) * unit;
  }
  return time;
}

// DeepSpeed and older releases of torchrun log through Python. The job's own lines may be in any zone, and are not
// used.
std::optional<LogTime> launchers_time_at(std::string_view line, std::size_t colon) {
  constexpr std::size_t kFromDateToColon = std::string_view("2026-03-12 09").size();
  const Cursor behind = Cursor(line.substr(colon)).after("] ");
  const bool is_a_launchers = Cursor(behind).take("torch.distributed.") || behind.after("] ").take("[launch.py:");
  return colon >= kFromDateToColon && is_a_launchers ? iso_time_of(line.substr(colon - kFromDateToColon))
                                                     : std::nullopt;
}

bool is_firsthand(const LogStatement& statement) {
  return statement.is_of_a_rank() && statement.rank && !statement.is_secondhand;
}

class RunSplitter {
 public:
  explicit RunSplitter(std::span<const LogStatement> statements) : statements_(statements) {}

  std::size_t find_last_start() {
    for (std::size_t index = 0; index < statements_.size(); ++index) {
      const LogStatement& statement = statements_[index];
      if (statement.kind == StatementKind::run_started) read_start(index);
      if (statement.kind == StatementKind::launcher_gave_up) read_giving_up(index);
      if (statement.kind == StatementKind::cancelled || statement.kind == StatementKind::launcher_signalled)
        cancellation_ = index;
      if (statement.kind == StatementKind::rank_exited) read_exit(index);
      if (statement.kind == StatementKind::job_ended) end_of_job_ = index;
      if (is_firsthand(statement)) read_rank(index);
      if (statement.is_timeout()) last_timeout_ = index;
      // Slurm's clock may be in another zone than a container's.
      if (statement.time && statement.kind != StatementKind::cancelled) last_timed_ = index;
    }
    return start_;
  }

 private:
  using Index = std::optional<std::size_t>;
  // The statements that show that a rank has ended.
  struct End {
    Index exception;
    Index timeout;
    Index launcher;
    bool failed_first = false;  // on its node
  };

  const LogStatement* in_this_run(Index index) const {
    return index && *index >= start_ ? &statements_[*index] : nullptr;
  }

  void read_start(std::size_t index) {
    const LogStatement* earlier = in_this_run(last_timed_);
    const std::optional<LogTime> time = statements_[index].time;
    if (earlier != nullptr && time) {
      // The logs of several nodes may follow each other, each with a start of its own.
      const bool may_be_a_peers = earlier->kind == StatementKind::run_started && in_this_run(cancellation_) == nullptr;
      if (*time < *earlier->time + (may_be_a_peers ? kLongestStaggeredStart : 0)) return;
    }
    start_ = index;
  }

  // Before a restart, torchrun gives only the local rank.
  std::optional<std::int32_t> rank_that_failed(const LogStatement& launcher) const {
    if (launcher.rank) return launcher.rank;
    std::set<std::int32_t> failed;
    std::set<std::int32_t> reporting;
    for (const LogStatement* statement : failures_) {
      if (statement < &statements_[start_]) continue;
      failed.insert(*statement->rank);
      if (statement->kind == StatementKind::reported_fault) reporting.insert(*statement->rank);
    }
    if (failed.contains(launcher.place)) return launcher.place;
    const std::int32_t first_on_node = reporting.size() == 1 ? *reporting.begin() - launcher.place : -1;
    return first_on_node >= launcher.ranks_on_node ? std::optional(*reporting.begin()) : std::nullopt;
  }

  void read_giving_up(std::size_t index) {
    const LogStatement& launcher = statements_[index];
    const LogStatement* cancellation = in_this_run(cancellation_);
    if (cancellation != nullptr && cancellation->time && launcher.time && launcher.signal == 0 &&
        *launcher.time > *cancellation->time + kLongestGracePeriod)
      start_after(*cancellation_, index);

    const std::optional<std::int32_t> rank = rank_that_failed(launcher);
    failures_.clear();
    last_giving_up_ = index;
    if (!rank || *rank < launcher.place) return;
    if (const Index earlier = ends_[*rank].launcher; launcher.rank && in_this_run(earlier) != nullptr)
      start_after(*earlier, index);
    for (std::int32_t place = 0; place < std::min(launcher.ranks_on_node, kMaxRanksOfNode); ++place) {
      End& end = ends_[*rank - launcher.place + place];
      end.launcher = index;
      end.failed_first = place == launcher.place;
    }
  }

  void read_exit(std::size_t index) {
    for (const LogStatement* failure : std::exchange(failures_, {})) {
      if (!failure->is_uncaught) continue;
      ends_[*failure->rank].launcher = index;
      ends_[*failure->rank].failed_first = true;
    }
  }

  void read_rank(std::size_t index) {
    const LogStatement& statement = statements_[index];
    End& end = ends_[*statement.rank];
    const std::optional<LogTime> began = statement.is_timeout() ? statement.start_of_wait() : statement.time;
    const auto is_later_than = [&](const LogStatement& other) { return !began || !other.time || *began > *other.time; };

    if (in_this_run(end_of_job_) != nullptr) start_after(*end_of_job_, index);
    // What the launcher's signal makes the other ranks print may reach the log late.
    const bool may_be_late = !end.failed_first && (statement.is_broken_connection() || statement.may_follow);
    if (const LogStatement* launcher = in_this_run(end.launcher);
        launcher != nullptr && !may_be_late && is_later_than(*launcher))
      start_after(*end.launcher, index);
    // A log may hold a line twice in a row.
    if (in_this_run(end.exception) != nullptr && (statement.is_uncaught || statement.is_timeout()) &&
        last_rank_ != statement.rank && (statement.is_uncaught || has_ended_before(*end.exception, began)))
      start_after(*end.exception, index);
    if (const LogStatement* timeout = in_this_run(end.timeout); timeout != nullptr && statement.is_timeout()) {
      const bool is_same_group = timeout->group && statement.group && timeout->group->key == statement.group->key;
      if (began && timeout->time && is_later_than(*timeout)) {
        start_after(*end.timeout, index);
      } else if (is_same_group && last_giving_up_ > end.timeout) {
        start_after(*last_giving_up_, index);
      }
    }
    // When a rank that timed out brings the step down, the timeouts of its peers may follow Slurm's line.
    if (in_this_run(cancellation_) != nullptr && statement.is_timeout()) {
      const LogStatement* timeout = in_this_run(last_timeout_);
      const LogStatement* earlier = timeout != nullptr ? timeout : in_this_run(last_timed_);
      if (earlier == nullptr || (began ? earlier->time && is_later_than(*earlier) : timeout == nullptr))
        start_after(*cancellation_, index);
    }

    if (statement.is_uncaught) end.exception = index;
    if (statement.is_timeout() && !statement.is_uncaught) end.timeout = index;
    if (statement.kind != StatementKind::counters) failures_.push_back(&statement);
    last_rank_ = statement.rank;
  }

  bool has_ended_before(std::size_t index, std::optional<LogTime> time) const {
    return time && statements_[index].deadline && *statements_[index].deadline < *time;
  }

  // The consequences of a run's failure come after it, so they go too where they cannot be the new run's.
  void start_after(std::size_t end, std::size_t sign) {
    start_ = end + 1;
    const std::optional<LogTime> began = statements_[sign].start_of_wait();
    const bool names_a_cause = statements_[sign].kind == StatementKind::reported_fault;
    if (!began && !names_a_cause) return;
    for (std::size_t index = start_; index < std::min(sign, end + kMaxConsequences); ++index) {
      const LogStatement& statement = statements_[index];
      if (statement.kind == StatementKind::reported_fault && !statement.may_follow) break;
      if (names_a_cause || has_ended_before(index, began)) start_ = index + 1;
    }
  }

  std::span<const LogStatement> statements_;
  std::size_t start_ = 0;
  std::map<std::int32_t, End> ends_;
  std::vector<const LogStatement*> failures_;  // since a launcher last gave up
  Index cancellation_;
  Index end_of_job_;
  Index last_giving_up_;
  Index last_timeout_;
  Index last_timed_;
  std::optional<std::int32_t> last_rank_;
};

void align_years(std::vector<LoggedRun>& logs) {
  const auto timed = std::ranges::find_if(logs, [](const LoggedRun& log) { return log.latest_time != 0; });
  for (LoggedRun& log : logs) {
    if (log.latest_time == 0) continue;
    const LogTime shift = in_year_of(timed->latest_time, log.latest_time) - log.latest_time;
    log.latest_time += shift;
    for (LogStatement& statement : log.statements) {
      if (statement.time) *statement.time += shift;
      if (statement.deadline) *statement.deadline += shift;
    }
  }
}

// What was over by then cannot belong to the latest failure.
LogTime earliest_time_of_last_run(const std::vector<LoggedRun>& logs) {
  LogTime earliest = 0;
  for (const LoggedRun& log : logs) {
    const bool has_news = std::ranges::any_of(
        log.statements, [](const LogStatement& statement) { return statement.kind != StatementKind::run_started; });
    for (const LogStatement& statement : log.statements) {
      if (statement.kind == StatementKind::run_started && has_news && statement.time)
        earliest = std::max(earliest, *statement.time - kSecondsOfMinute);
      if (const auto began = statement.start_of_wait()) earliest = std::max(earliest, *began - kLongestWorkAlone);
      if (statement.kind == StatementKind::launcher_gave_up && statement.time)
        earliest = std::max(earliest, *statement.time - (kSecondsOfDay / 2));
    }
  }
  return earliest;
}

}  // namespace

// This runs on every line, where a regular expression costs several times as much.
std::optional<LogTime> log_time_in(std::string_view line) {
  constexpr std::size_t kLongestPrefix = 200;
  constexpr std::string_view kSeverities = "EWIF";
  line = line.substr(0, kLongestPrefix);
  for (std::size_t colon = line.find(':', 7); colon != std::string_view::npos; colon = line.find(':', colon + 1)) {
    if (line[colon - 3] != ' ') continue;
    if (const auto time = launchers_time_at(line, colon)) return time;
    const std::size_t severity = line.find_last_not_of("0123456789", colon - 4);
    if (severity == std::string_view::npos || kSeverities.find(line[severity]) == std::string_view::npos) continue;
    Cursor text(line.substr(severity + 1));
    const std::uint64_t date = text.number().value_or(0);
    if (const auto time = log_time_of(date / 100, date % 100, text)) return time;
  }
  return std::nullopt;
}

std::optional<LogTime> iso_time_of(std::string_view text) {
  Cursor cursor(text);
  const auto month = cursor.number() && cursor.take("-") ? cursor.number() : std::nullopt;
  const auto day = cursor.take("-") ? cursor.number() : std::nullopt;
  cursor.take("T");
  return month && day ? log_time_of(*month, *day, cursor) : std::nullopt;
}

LogTime in_year_of(LogTime near, LogTime time) {
  const LogTime ahead = (((time - near) % kSecondsOfYear) + kSecondsOfYear) % kSecondsOfYear;
  return near + (ahead > kSecondsOfYear / 2 ? ahead - kSecondsOfYear : ahead);
}

std::size_t start_of_last_run(std::span<const LogStatement> statements) {
  return RunSplitter(statements).find_last_start();
}

std::vector<std::string> drop_earlier_runs(std::vector<LoggedRun>& logs) {
  align_years(logs);
  const LogTime earliest = earliest_time_of_last_run(logs);
  const auto is_early = [&](const LogStatement& statement) {
    // Slurm's clock may be in another zone than a container's.
    const LogTime margin = statement.kind == StatementKind::cancelled ? kSecondsOfDay / 2 : 0;
    return statement.deadline && *statement.deadline + margin < earliest;
  };
  // Timeouts at different hours, with no rank among both, are those of nodes whose clocks differ.
  std::set<std::int32_t> early_waiters;
  std::set<std::int32_t> late_ranks;
  for (const LoggedRun& log : logs) {
    for (const LogStatement& statement : log.statements) {
      if (!is_firsthand(statement)) continue;
      if (!is_early(statement)) late_ranks.insert(*statement.rank);
      if (is_early(statement) && statement.is_timeout()) early_waiters.insert(*statement.rank);
    }
  }
  const auto is_heard_later = [&](std::int32_t rank) { return late_ranks.contains(rank); };
  if (!early_waiters.empty() && !late_ranks.empty() && std::ranges::none_of(early_waiters, is_heard_later)) return {};

  std::vector<std::string> outdated;
  for (LoggedRun& log : logs) {
    const bool had_evidence = std::ranges::any_of(
        log.statements, [&](const LogStatement& statement) { return statement.is_of_a_rank() && is_early(statement); });
    if (std::erase_if(log.statements, is_early) == 0 || !had_evidence) continue;
    if (std::ranges::any_of(log.statements, &LogStatement::is_of_a_rank)) {
      log.follows_other_runs = true;
    } else {
      outdated.push_back(log.origin);
      log = {};
    }
  }
  return outdated;
}

}  // namespace whyhang
