// Every line of every log passes here, so a plain search for a marker comes before each regular expression.
#include "analyzer/ingest/logs/machine_lines.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "analyzer/ingest/io/pattern.h"
#include "analyzer/ingest/logs/log_runs.h"
#include "analyzer/ingest/logs/tracebacks.h"
#include "trace/device_errors.h"

namespace whyhang {
namespace {

using EventKind = MachineEventKind;

struct Xid {
  std::uint64_t number;
  std::string_view meaning;
  bool is_of_hardware;
};

// From NVIDIA's catalogue. The others are warnings, or follow from one of these or from the end of a process.
constexpr std::array kXids{Xid{13, "an exception in a kernel", false},
                           Xid{31, "a kernel touched memory that is not mapped", false},
                           Xid{43, "the GPU stopped a process's work after an error", false},
                           Xid{48, "a double-bit ECC error", true},
                           Xid{62, "a microcontroller has halted", true},
                           Xid{64, "bad memory could not be retired", true},
                           Xid{74, "an NVLink error", true},
                           Xid{79, "the GPU has fallen off the bus", true},
                           Xid{94, "a contained ECC error", true},
                           Xid{95, "an uncontained ECC error", true},
                           Xid{109, "a context switch timed out", false},
                           Xid{119, "the GPU's system processor does not answer", true},
                           Xid{120, "an error in the GPU's system processor", true},
                           Xid{140, "an unrecovered ECC error", true},
                           Xid{143, "the GPU failed to initialise", true},
                           Xid{149, "an NVLink error", true}};

std::string text_of(Cursor cursor) { return std::string(cursor.rest()); }
std::uint32_t pid_of(Cursor cursor) { return static_cast<std::uint32_t>(cursor.number().value_or(0)); }

// "Mar 12 09:31:04" or "2026-03-12T09:31:04"
std::optional<LogTime> time_of_kernel_line(std::string_view line) {
  constexpr std::string_view kMonths = "JanFebMarAprMayJunJulAugSepOctNovDec";
  static const Pattern<3> kSyslog(R"(\b(Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec) +(\d\d?) (\d\d:\d\d:\d\d))");
  static const Pattern<1> kIso(R"((\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d))");
  const auto found = kSyslog.find(line);
  if (!found) return iso_time_of(kIso.group_in(line).rest());
  const auto& [month, day, clock] = *found;
  return iso_time_of(fmt::format("0-{}-{}T{}", (kMonths.find(month.rest()) / 3) + 1, day.rest(), clock.rest()));
}

// As a journal has it, or pdsh, clush or kubectl in front of dmesg's line.
std::string host_of_kernel_line(std::string_view line) {
  static const Pattern<1> kJournal(R"(\d(?:Z|\])? ([A-Za-z][\w.-]*) kernel: )");
  static const Pattern<1> kPrefix(R"(^\s*([A-Za-z][\w.-]*): \[)");
  const Cursor host = kJournal.group_in(line);
  return text_of(host.rest().empty() ? kPrefix.group_in(line) : host);
}

std::optional<MachineEvent> xid_in(Cursor line) {
  static const Pattern<2> kLine(R"(NVRM: Xid \((?:PCI:)?([[:xdigit:]]+:[[:xdigit:]]+:[[:xdigit:]]+)[^)]*\): *(\d+),)");
  auto found = kLine.find(line.rest());
  const auto* xid = std::ranges::find(kXids, found ? found->back().number() : std::nullopt, &Xid::number);
  if (!found || xid == kXids.end()) return std::nullopt;
  return MachineEvent{.kind = xid->is_of_hardware ? EventKind::gpu_fault : EventKind::kernel_fault,
                      .text = fmt::format("Xid {} ({})", xid->number, xid->meaning),
                      .pid = pid_of(line.after("pid=")),
                      .device = text_of(found->front()),
                      .is_of_hardware = xid->is_of_hardware};
}

std::optional<MachineEvent> oom_kill_in(Cursor line) {
  static const Pattern<2> kLine(R"((Memory cgroup out|Out) of memory[^:]*: Kill(?:ed)? process (\d+) )");
  const auto found = kLine.find(line.rest());
  if (!found) return std::nullopt;
  return MachineEvent{
      .kind = EventKind::out_of_memory,
      .text = found->front().rest() == "Out" ? "the kernel ran out of memory" : "a cgroup reached its memory limit",
      .pid = pid_of(found->back())};
}

std::optional<MachineEvent> slurm_event_in(Cursor line) {
  static const Pattern<1> kNodeFailure(R"(srun: error: Node failure on ([\w.,\[\]-]+))");
  static const Pattern<1> kTask(R"(srun: error: (\S+): tasks? [\d,-]+: Out Of Memory)");
  static const Pattern<1> kStep(R"(slurmstepd(?:-([\w.-]+))?: error: Detected \d+ oom[-_]kill event)");
  if (const auto host = kNodeFailure.find(line.rest())) {
    return MachineEvent{.kind = EventKind::node_failure,
                        .text = "Slurm reported a node failure",
                        .host = text_of(host->front()),
                        .is_of_hardware = true};
  }
  const auto host = line.has("srun") ? kTask.find(line.rest()) : kStep.find(line.rest());
  if (!host) return std::nullopt;
  return MachineEvent{
      .kind = EventKind::out_of_memory, .text = "the job reached Slurm's memory limit", .host = text_of(host->front())};
}

MachineEvent device_error_of(std::string_view message) {
  const trace::DeviceError* known = trace::device_error_numbered(trace::number_of_device_error(message));
  return {.kind = EventKind::device_error,
          .text = "CUDA error: " + shortened_message(message),
          .is_of_hardware = known != nullptr && known->is_of_hardware};
}

// Only as an exception's own line, since a program may print one that it has recovered from.
std::optional<MachineEvent> cuda_error_in(Cursor line) {
  static const Pattern<1> kLine(
      R"((?:(?:^|[:\])] *)(?:RuntimeError|torch\.AcceleratorError)|what\(\)|terminated with exception): +CUDA (?:driver )?error: +(\S.*))");
  static const Pattern<1> kRank(R"(\[rank(\d+)\]:)");
  const auto message = kLine.find(line.rest());
  if (!message) return std::nullopt;
  MachineEvent event = device_error_of(message->front().rest());
  if (const auto rank = kRank.group_in(line.rest()).rank()) event.rank = GlobalRank{*rank};
  return event;
}

std::optional<MachineEvent> nccl_warning_in(Cursor message) {
  static const Pattern<2> kAdapter(
      R"(NET/IB ?: (?:([\w.-]+)(?::\d+)? )?(?:Got (?:non-fatal )?async (?:error )?event|async fatal event) ?: )"
      R"((port error|local catastrophic error|device fatal))");
  static const Pattern<2> kCompletion(
      R"(Got completion from peer ([^\s<]+)<\d+> with (?:status=|error )(?:12|IBV_WC_RETRY_EXC_ERR\(12\))\W(?:.* hca (\S+))?)");
  static const Pattern<2> kSocket(R"((?i)(Connection closed by remote peer|connect(?:ion)? to) ([^\s<]+)<\d+>)");
  static const Pattern<1> kReason(
      R"((No route to host|Connection timed out|Connection refused|Network is unreachable))");
  if (const auto found = kAdapter.find(message.rest())) {
    return MachineEvent{.kind = EventKind::port_failure,
                        .text = text_of(found->back()),
                        .device = text_of(found->front()),
                        .is_of_hardware = true};
  }
  if (const auto found = kCompletion.find(message.rest())) {
    return MachineEvent{.kind = EventKind::link_error,
                        .text = "no answer over InfiniBand",
                        .device = text_of(found->back()),
                        .peer = text_of(found->front())};
  }
  if (const auto found = kSocket.find(message.rest())) {
    const std::string reason = text_of(kReason.group_in(message.rest()));
    if (reason.empty() && !found->front().has("closed")) return std::nullopt;
    return MachineEvent{.kind = EventKind::socket_error,
                        .text = reason.empty() ? "Connection closed" : reason,
                        .peer = text_of(found->back())};
  }
  Cursor failure = message.after("Cuda failure").after("'");
  const MachineEvent error = device_error_of(failure.word("'"));
  return error.is_of_hardware ? std::optional(error) : std::nullopt;
}

// Slurm's "node[03-04,9],login"
std::vector<std::string> expand_host_list(std::string_view list) {
  constexpr std::size_t kMaxHosts = 1024;
  std::vector<std::string> hosts;
  for (Cursor rest(list); !rest.rest().empty() && hosts.size() < kMaxHosts; rest = rest.after(",")) {
    const std::string_view prefix = rest.word(",[");
    if (!rest.take("[")) {
      hosts.emplace_back(prefix);
      continue;
    }
    Cursor ranges(rest.word("]"));
    const std::string_view suffix = rest.take("]") ? rest.word(",") : "";
    do {
      const std::size_t width = Cursor(ranges).word(",-").size();
      const std::uint64_t first = ranges.number().value_or(0);
      const std::uint64_t last = ranges.take("-") ? ranges.number().value_or(first) : first;
      for (std::uint64_t number = first; number <= last && hosts.size() < kMaxHosts; ++number)
        hosts.push_back(fmt::format("{}{:0{}}{}", prefix, number, width, suffix));
    } while (ranges.take(","));
  }
  return hosts;
}

// "[pod/worker-2/trainer] "
std::string pod_in_front_of(Cursor line) { return std::string(line.take("[pod/") ? line.word("/]") : ""); }

}  // namespace

std::optional<LoggedEvent> kernel_event_in(Cursor line) {
  std::optional<MachineEvent> event = line.has("NVRM: Xid")     ? xid_in(line)
                                      : line.has("t of memory") ? oom_kill_in(line)
                                                                : std::nullopt;
  if (!event) return std::nullopt;
  event->host = host_of_kernel_line(line.rest());
  return LoggedEvent{.event = std::move(*event), .time = time_of_kernel_line(line.rest()), .is_from_kernel = true};
}

// "HOST:PID:TID [DEVICE] NCCL INFO ...", or with a place in the source before "NCCL WARN".
std::optional<MachineEvent> MachineLines::read_nccl(Cursor line) {
  const bool is_warning = line.has("NCCL WARN ");
  if (!is_warning && !line.has(" busId ") && !line.has("sing ")) return std::nullopt;
  static const Pattern<3> kLine(R"(([\w.-]+):(\d+):\d+ \[\d+\] (?:\S+ )?NCCL (?:WARN|INFO) (.*))");
  const auto found = kLine.find(line.rest());
  if (!found) return std::nullopt;
  const std::string host = text_of(found->front());
  const std::uint32_t pid = pid_of((*found)[1]);
  const Cursor message = found->back();
  if (is_warning && message.has(": port active")) {
    for (auto event = events_.lower_bound("port error " + host + " ");
         event != events_.end() && event->first.starts_with("port error " + host + " "); ++event)
      event->second.event.may_be_old = event->second.event.may_be_old || message.has(event->second.event.device);
  }
  if (is_warning) {
    std::optional<MachineEvent> event = nccl_warning_in(message);
    if (event) std::tie(event->host, event->pid) = std::tie(host, pid);
    return event;
  }
  static const Pattern<1> kAddress(R"((?:Using|using|OOB) (?:\[\d+\])?[\w.-]+:([[:xdigit:].:]+)<\d+>)");
  if (const auto address = kAddress.find(message.rest())) log_.hosts_by_address[text_of(address->front())] = host;
  const auto rank = message.after(" rank ").rank();
  const auto size = message.after(" nranks ").rank();
  if (!rank || !size) return std::nullopt;
  if (LoggedRank& known = processes_[{host, pid}]; *size > known.group_size)
    known = {GlobalRank{*rank}, *size, host, pid, std::string(message.after(" busId ").word())};
  return std::nullopt;
}

// From `kubectl describe pod`, `get pods` and `get events`.
std::optional<MachineEvent> MachineLines::read_kubernetes(Cursor line) {
  if (Cursor row = line; row.take("Name: ") && line.rest().starts_with('N')) described_pod_ = row.word();
  if (Cursor row = line; !described_pod_.empty() && row.take("Node: "))
    log_.nodes_by_pod[described_pod_] = row.word("/ ");
  if (Cursor row = line; !described_pod_.empty() && row.take("IP: "))
    log_.hosts_by_address[std::string(row.word())] = described_pod_;
  static const Pattern<3> kWideRow(R"(([a-z0-9][\w.-]*) +\d+/\d+ +\w+ .* (\d+\.\d+\.\d+\.\d+) +([\w.-]+) +<none>)");
  if (const auto row = line.has("<none>") ? kWideRow.find(line.rest()) : std::nullopt) {
    log_.hosts_by_address[text_of((*row)[1])] = text_of(row->front());
    log_.nodes_by_pod[text_of(row->front())] = text_of(row->back());
  }
  if (!line.has("OOMKilled") && !line.has("Evicted") && !line.has("NodeNotReady") && !line.has("NodeLost") &&
      !line.has("Preempted"))
    return std::nullopt;
  static const Pattern<3> kReason(
      R"((?:^\s*Reason:|^\s*(?:Warning|Normal)|\d[smhd] +(?:Warning|Normal)|([a-z0-9][\w.-]*) +\d+/\d+) +)"
      R"((OOMKilled|Evicted|NodeNotReady|NodeLost|Preempted)\b(?: +pod/([\w.-]+))?)");
  const auto found = kReason.find(line.rest());
  if (!found) return std::nullopt;
  const auto& [listed, reason, object] = *found;
  const std::string named = text_of(listed) + text_of(object);
  if (named.empty() && described_pod_.empty()) return std::nullopt;
  const bool is_of_node = reason.has("Node");
  return MachineEvent{.kind = is_of_node          ? EventKind::node_failure
                              : reason.has("OOM") ? EventKind::out_of_memory
                                                  : EventKind::eviction,
                      .text = fmt::format("Kubernetes reported {}", reason.rest()),
                      .host = named.empty() ? described_pod_ : named,
                      .is_of_hardware = is_of_node,
                      .is_of_a_pod = true};
}

void MachineLines::add_line(Cursor line, std::size_t position) {
  constexpr std::size_t kMaxEvents = 100'000;
  const std::string pod = pod_in_front_of(line);
  if (const auto rank = pod.empty() ? std::nullopt : line.after("[rank").rank()) pods_[GlobalRank{*rank}] = pod;
  std::optional<LoggedEvent> logged = kernel_event_in(line);
  if (!logged) {
    std::optional<MachineEvent> event = line.has(" NCCL ") ? read_nccl(line) : std::nullopt;
    if (!event && line.has("error: ")) event = line.has("CUDA ") ? cuda_error_in(line) : slurm_event_in(line);
    if (!event && pod.empty()) event = read_kubernetes(line);
    if (!event) return;
    if (event->host.empty()) event->host = pod;
    logged = LoggedEvent{.event = std::move(*event)};
  }
  logged->position = position;
  const MachineEvent& event = logged->event;
  const std::string list = event.host;
  for (const std::string& host : list.empty() ? std::vector{list} : expand_host_list(list)) {
    logged->event.host = host;
    const std::string key = fmt::format("{} {} {} {} {} {}", event.text, host, event.pid, event.device, event.peer,
                                        event.rank ? static_cast<int>(*event.rank) : -1);
    if (events_.size() < kMaxEvents) events_[key] = *logged;
  }
}

MachineLog MachineLines::finish(const std::string& origin) {
  for (auto& [key, logged] : events_) log_.events.emplace_back(std::move(logged)).origin = origin;
  for (auto& [process, rank] : processes_) log_.ranks.push_back(std::move(rank));
  for (const auto& [rank, pod] : pods_) log_.ranks.push_back({.rank = rank, .host = pod});
  return std::move(log_);
}

}  // namespace whyhang
