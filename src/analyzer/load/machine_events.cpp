// An event names a pid, a bus id or an address, and other lines say whose that is. A kernel's log also holds weeks of
// other jobs' events, so those of another time or of a host that is not the job's are left out.
#include "analyzer/load/machine_events.h"

#include <algorithm>
#include <cctype>
#include <map>

#include "analyzer/ingest/logs/log_runs.h"
#include "analyzer/model/words.h"

namespace whyhang {
namespace {

constexpr LogTime kHour = 3600;
constexpr LogTime kWidestGapOfZones = 26 * kHour;
constexpr LogTime kLongestWaitAfterAFault = 2 * kHour;
constexpr LogTime kLongestDelayOfAnEvent = 600;

std::string_view without_domain(std::string_view host) {
  const bool is_address = !host.empty() && std::isdigit(static_cast<unsigned char>(host.front())) != 0;
  return is_address ? host : host.substr(0, host.find('.'));
}

// The driver writes "0000:5d:00" where NCCL writes "5d000", with the function's digit.
bool is_same_bus(std::string of_driver, std::string_view of_nccl) {
  std::erase(of_driver, ':');
  const auto number = parse_number<std::uint64_t>(of_nccl, 16);
  return number && parse_number<std::uint64_t>(of_driver, 16) == *number / 16;
}

// As a whole word, so that node-1 is not found in node-12.
bool is_named_in(std::string_view path, std::string_view host) {
  const auto is_apart = [&](std::size_t index) {
    return index >= path.size() || std::isalnum(static_cast<unsigned char>(path[index])) == 0;
  };
  const std::size_t found = path.rfind(host);
  return found != std::string_view::npos && is_apart(found - 1) && is_apart(found + host.size());
}

class EventPlacer {
 public:
  EventPlacer(std::span<const LoggedRun> logs, const Job& job) {
    for (const Process& process : job.processes) {
      add_rank({.rank = process.rank, .host = process.host, .pid = process.pid});
      if (process.started == 0) continue;
      const auto start = iso_time_of(spell_time(process.started));
      if (!start) continue;
      start_ = std::min(start_.value_or(*start), *start);
      end_ = std::max(end_.value_or(0), *start + static_cast<LogTime>(process.heard_until));
    }
    std::int32_t size = job.world_size;
    for (const LoggedRun& log : logs) {
      for (const LoggedRank& rank : log.machines.ranks) size = std::max(size, rank.group_size);
      if (!start_ && log.latest_time != 0) end_ = std::max(end_.value_or(0), log.latest_time);
    }
    for (const LoggedRun& log : logs) {
      hosts_by_address_.insert(log.machines.hosts_by_address.begin(), log.machines.hosts_by_address.end());
      nodes_by_pod_.insert(log.machines.nodes_by_pod.begin(), log.machines.nodes_by_pod.end());
      for (const LoggedRank& rank : log.machines.ranks) {
        if (rank.group_size == 0 || rank.group_size == size) add_rank(rank);
      }
      for (const LogStatement& statement : log.statements) {
        const ReportedFault& process = statement.reported_fault;
        if (process.rank) add_rank({.rank = *process.rank, .host = process.host, .pid = process.pid});
      }
    }
    for (const auto& [rank, known] : ranks_) by_host_[std::string(without_domain(known.host))].push_back(&known);
    knows_every_host_ = size > 0 && std::ssize(ranks_) >= size;
  }

  std::optional<MachineEvent> place(const LoggedEvent& logged) const {
    MachineEvent event = logged.event;
    if (event.host.empty() && event.rank && ranks_.contains(*event.rank)) event.host = ranks_.at(*event.rank).host;
    if (event.host.empty()) event.host = host_in_name_of(logged.origin);
    const LoggedRank* owner = find_owner(event);
    if (owner != nullptr && !event.rank) event.rank = owner->rank;
    if (owner != nullptr) event.host = owner->host;
    const auto host = by_host_.find(without_domain(event.host));
    if (host != by_host_.end()) event.host = host->second.front()->host;
    if (!event.host.empty() && host == by_host_.end() && knows_every_host_ && !is_node_of_a_rank(event.host))
      return std::nullopt;
    if (logged.is_from_kernel && !date(event, logged.time, owner != nullptr && owner->pid == event.pid))
      return std::nullopt;
    const auto has_another_gpu = [](const LoggedRank* rank) { return !rank->bus.empty(); };
    if (logged.is_from_kernel && owner == nullptr && host != by_host_.end() &&
        std::ranges::all_of(host->second, has_another_gpu))
      event.may_be_old = true;
    if (const auto peer = hosts_by_address_.find(event.peer); peer != hosts_by_address_.end())
      event.peer = peer->second;
    if (const auto node = nodes_by_pod_.find(event.host); node != nodes_by_pod_.end()) event.node = node->second;
    return event;
  }

  std::map<GlobalRank, std::string> hosts_of_ranks() const {
    std::map<GlobalRank, std::string> hosts;
    for (const auto& [rank, known] : ranks_) hosts.emplace(rank, known.host);
    return hosts;
  }

 private:
  void add_rank(const LoggedRank& rank) {
    if (rank.host.empty()) return;
    LoggedRank& known = ranks_.try_emplace(rank.rank, rank).first->second;
    if (without_domain(known.host) != without_domain(rank.host)) return;
    if (known.pid == 0) known.pid = rank.pid;
    if (known.bus.empty()) known.bus = rank.bus;
  }

  std::string host_in_name_of(std::string_view file) const {
    std::string_view longest;
    for (const auto& [host, ranks] : by_host_) {
      if (host.size() > longest.size() && is_named_in(file, host)) longest = host;
    }
    return std::string(longest);
  }

  bool is_node_of_a_rank(std::string_view node) const {
    return std::ranges::any_of(nodes_by_pod_, [&](const auto& pod) {
      return without_domain(pod.second) == without_domain(node) && by_host_.contains(pod.first);
    });
  }

  // Hosts have the same bus ids, and containers the same pids, so a match counts only if it is the one.
  const LoggedRank* find_owner(const MachineEvent& event) const {
    std::vector<const LoggedRank*> by_pid;
    std::vector<const LoggedRank*> by_bus;
    const auto consider = [&](const LoggedRank& rank) {
      if (event.pid != 0 && rank.pid == event.pid) by_pid.push_back(&rank);
      if (is_same_bus(event.device, rank.bus)) by_bus.push_back(&rank);
    };
    if (const auto host = by_host_.find(without_domain(event.host)); host != by_host_.end()) {
      for (const LoggedRank* rank : host->second) consider(*rank);
    } else if (event.host.empty() && event.pid != 0) {
      for (const auto& [number, rank] : ranks_) consider(rank);
      if (by_host_.size() > 1 || !knows_every_host_) by_bus.clear();
    }
    return by_pid.size() == 1 ? by_pid.front() : by_bus.size() == 1 ? by_bus.front() : nullptr;
  }

  // Returns false if it cannot be of this job.
  bool date(MachineEvent& event, std::optional<LogTime> time, bool names_a_ranks_pid) const {
    event.may_be_old = !names_a_ranks_pid;
    if (!time || !end_) return true;
    const LogTime moment = in_year_of(*end_, *time);
    const LogTime start = start_.value_or(*end_ - kLongestWaitAfterAFault);
    if (moment >= start && moment <= *end_ + kLongestDelayOfAnEvent) event.may_be_old = false;
    return moment >= start - kWidestGapOfZones && moment <= *end_ + kWidestGapOfZones;
  }

  std::map<GlobalRank, LoggedRank> ranks_;
  std::map<std::string, std::vector<const LoggedRank*>, std::less<>> by_host_;
  std::map<std::string, std::string> hosts_by_address_;
  std::map<std::string, std::string> nodes_by_pod_;
  bool knows_every_host_ = false;
  std::optional<LogTime> start_;
  std::optional<LogTime> end_;
};

}  // namespace

void add_machine_events(std::span<const LoggedRun> logs, Job& job) {
  for (const Process& process : job.processes) {
    for (const Exception& exception : process.exceptions) {
      const bool has_gone_on =
          !exception.uncaught && !process.calls.empty() && process.calls.back().order > exception.latest_order;
      if (exception.device_error == nullptr || has_gone_on) continue;
      job.machine_events.push_back({.kind = MachineEventKind::device_error,
                                    .text = "CUDA error: " + std::string(exception.device_error->text),
                                    .host = process.host,
                                    .rank = process.rank,
                                    .is_of_hardware = exception.device_error->is_of_hardware});
    }
  }
  if (job.machine_events.empty() &&
      std::ranges::all_of(logs, [](const LoggedRun& log) { return log.machines.events.empty(); }))
    return;
  const EventPlacer placer(logs, job);
  job.hosts_of_ranks = placer.hosts_of_ranks();
  for (const LoggedRun& log : logs) {
    for (const LoggedEvent& logged : log.machines.events) {
      if (auto event = placer.place(logged)) job.machine_events.push_back(std::move(*event));
    }
  }
}

}  // namespace whyhang
