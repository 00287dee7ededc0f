// A line names a communicator by its address in the process. The line of its creation gives the id that all members
// share. opCount is no sequence number, so calls are counted here.
#include "analyzer/ingest/logs/nccl_log.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <numeric>
#include <utility>

#include "analyzer/ingest/common/torch_names.h"

namespace whyhang {
namespace {

constexpr std::string_view kNcclInfo = "] NCCL INFO ";

template <typename Enum, std::size_t N>
Enum nccl_enumerator(const std::array<Enum, N>& table, std::optional<std::uint64_t> number) {
  return number && *number < N ? table[*number] : Enum::unknown;
}

trace::Signature logged_signature(trace::Operation operation, Cursor message) {
  using trace::Operation;
  using enum trace::DataType;
  using trace::Reduction;
  constexpr std::array kTypes{int8,    uint8,   int32,   uint32,   int64,         uint64,
                              float16, float32, float64, bfloat16, float8_e4m3fn, float8_e5m2};
  constexpr std::array kReductions{Reduction::SUM, Reduction::PRODUCT, Reduction::MAX, Reduction::MIN, Reduction::AVG};
  trace::Signature signature{.count = message.after(" count").number().value_or(trace::kNoCount),
                             .operation = operation,
                             .type = nccl_enumerator(kTypes, message.after(" datatype").number())};
  const bool reduces =
      operation == Operation::all_reduce || operation == Operation::reduce || operation == Operation::reduce_scatter;
  if (reduces) signature.reduction = nccl_enumerator(kReductions, message.after(" op ").number());
  if (!needs_all_members(operation) && operation != Operation::all_to_all)
    signature.peer = message.after(" root").rank().value_or(trace::kNoPeer);
  return signature;
}

// Devices that share a communicator, directly or through others, are one run.
std::vector<std::size_t> label_runs(const std::vector<LoggedDevice>& devices) {
  std::vector<std::size_t> labels(devices.size());
  std::iota(labels.begin(), labels.end(), 0);
  const auto representative_of = [&](std::size_t index) {
    while (labels[index] != index) index = labels[index] = labels[labels[index]];
    return index;
  };
  std::map<std::string_view, std::size_t> first_members;
  for (std::size_t index = 0; index < devices.size(); ++index) {
    for (const SeenGroup& group : devices[index].observation.groups)
      labels[representative_of(index)] = representative_of(first_members.try_emplace(group.key, index).first->second);
  }
  for (std::size_t index = 0; index < devices.size(); ++index) labels[index] = representative_of(index);
  return labels;
}

void drop_copies(std::vector<LoggedDevice>& devices) {
  const auto identity = [](const LoggedDevice& logged) {
    const Observation& observation = logged.observation;
    return std::tie(observation.host, observation.pid, logged.device, observation.groups.front().key);
  };
  std::ranges::stable_sort(devices, std::greater{},
                           [](const LoggedDevice& logged) { return logged.observation.calls.size(); });
  std::ranges::stable_sort(devices, {}, identity);
  devices.erase(std::ranges::unique(devices, {}, identity).begin(), devices.end());
}

void keep_latest_logged_run(std::vector<LoggedDevice>& devices) {
  const std::vector<std::size_t> labels = label_runs(devices);
  const auto latest =
      std::ranges::max_element(devices, {}, [](const LoggedDevice& logged) { return logged.observation.latest_time; });
  const std::size_t wanted = labels[latest - devices.begin()];
  const LoggedDevice* const first = devices.data();
  std::erase_if(devices, [&](const LoggedDevice& logged) { return labels[&logged - first] != wanted; });
}

// The logs of one node may hold all of a tensor-parallel group, whose places are no global ranks. Then every device has
// met others beyond it.
bool are_part_of_a_larger_job(const std::vector<LoggedDevice>& devices) {
  std::map<std::string_view, std::int32_t> members;
  for (const LoggedDevice& logged : devices) {
    for (const SeenGroup& group : logged.observation.groups) ++members[group.key];
  }
  return std::ranges::all_of(devices, [&](const LoggedDevice& logged) {
    for (std::size_t index = 0; index < logged.is_initialised.size(); ++index) {
      const SeenGroup& group = logged.observation.groups[index];
      if (logged.is_initialised[index] && members[group.key] < group.size) return true;
    }
    return false;
  });
}

// The creation of a communicator is like a collective of its own.
void add_unfinished_creations(std::vector<LoggedDevice>& devices) {
  std::set<std::string> unfinished;
  for (const LoggedDevice& logged : devices) {
    for (std::size_t group = 0; group < logged.is_initialised.size(); ++group) {
      if (!logged.is_initialised[group]) unfinished.insert(logged.observation.groups[group].key);
    }
  }
  for (LoggedDevice& logged : devices) {
    Observation& observation = logged.observation;
    for (std::size_t group = 0; group < logged.is_initialised.size(); ++group) {
      if (!unfinished.contains(observation.groups[group].key)) continue;
      observation.groups.push_back(SeenGroup(observation.groups[group]));
      observation.groups.back().key += " init";
      observation.groups.back().issued = 1;
      if (logged.is_initialised[group]) continue;
      observation.calls.push_back({.group = static_cast<std::uint32_t>(observation.groups.size() - 1),
                                   .stack = static_cast<std::uint32_t>(observation.stacks.size()),
                                   .progress = trace::Progress::pending});
      observation.stacks.push_back({.function = "ncclCommInitRank"});
    }
  }
}

}  // namespace

// "HOST:PID:TID [DEVICE] NCCL INFO ...", any number of times.
bool NcclLog::add_line(std::string_view line, bool is_folded) {
  constexpr std::size_t kLongestLineOfACall = 512;
  last_line_ = line.size() <= kLongestLineOfACall ? line : "";
  for (std::size_t found = line.find(kNcclInfo); found != std::string_view::npos;
       found = line.find(kNcclInfo, found + 1)) {
    const std::size_t start = found + kNcclInfo.size();
    const Cursor message(line.substr(start, line.find(kNcclInfo, start) - start));
    const bool is_call = message.has(": opCount");
    const bool starts_process = Cursor(message).take("cudaDriverVersion");
    if (!is_call && !starts_process && !message.has(" nranks ")) continue;
    is_folded_ = is_folded_ || (is_folded && !starts_process);
    ++lines_;

    std::string_view sender = line.substr(0, line.rfind(" [", found));
    sender = sender.substr(0, sender.rfind(':'));
    const std::size_t colon = sender.rfind(':');
    const auto pid = Cursor(sender.substr(colon + 1)).number();
    if (colon == std::string_view::npos || !pid) continue;
    std::string_view host = sender.substr(0, colon);
    host.remove_prefix(host.find_last_of(" \t:]\"|>") + 1);

    // A message that ran into the one before has that one's end in front of its host.
    auto process = processes_.find({std::string(host), *pid});
    for (std::size_t cut = 1; process == processes_.end() && is_call && cut < std::min<std::size_t>(host.size(), 256);
         ++cut)
      process = processes_.find({std::string(host.substr(cut)), *pid});
    if (process == processes_.end()) process = processes_.try_emplace({std::string(host), *pid}).first;
    const auto& [known_host, known_pid] = process->first;

    // In a container, the process of a later run has the same number.
    if (starts_process) {
      process->second = {};
    } else if (!is_call) {
      read_creation(process->second, known_host, known_pid, message);
    } else if (const auto handle = process->second.handles.find(message.after(" comm ").word());
               handle != process->second.handles.end()) {
      read_call(handle->second, message);
    } else if (message.has(" stream")) {
      devices_[device_of(process->second, known_host, known_pid, 0)].has_nameless_calls = true;
    }
  }
  return std::exchange(has_restarted_, false);
}

std::size_t NcclLog::device_of(LoggedProcess& process, std::string_view host, std::uint32_t pid, std::uint64_t number) {
  const auto [known, is_new] = process.devices.try_emplace(number, devices_.size());
  if (is_new)
    devices_.push_back(
        {.observation = {.source = Source::nccl_log, .host = std::string(host), .pid = pid, .is_whole = true},
         .device = number,
         .first_line = lines_});
  return known->second;
}

// "comm 0x4a26ff90 rank 0 nranks 2 cudaDev 0 ... commId 0xb61ba4ad - Init COMPLETE"
void NcclLog::read_creation(LoggedProcess& process, std::string_view host, std::uint32_t pid, Cursor message) {
  const std::string_view address = message.after("comm ").word();
  const auto place = message.after(" rank ").rank();
  const auto size = message.after(" nranks ").rank();
  if (address.empty() || !place || !size || *place >= *size) return;
  const auto known = process.handles.find(address);
  const bool is_complete = message.has(" Init COMPLETE");
  if (known != process.handles.end()) {
    LoggedDevice& logged = devices_[known->second.device];
    SeenGroup& group = logged.observation.groups[known->second.group];
    if (message.has(" Destroy COMPLETE")) group.state = trace::CommunicatorState::closed;
    if (message.has(" Abort COMPLETE")) group.state = trace::CommunicatorState::aborted;
    logged.last_line = lines_;
    if (group.state != trace::CommunicatorState::open) logged.line_of_last_closing = lines_;
    if (is_complete && !logged.is_initialised[known->second.group]) {
      logged.is_initialised[known->second.group] = true;
      return;
    }
  }
  if (!is_complete && !message.has(" Init START")) return;

  const std::size_t device = device_of(process, host, pid, message.after("cudaDev").number().value_or(0));
  std::vector<SeenGroup>& groups = devices_[device].observation.groups;
  devices_[device].last_line = lines_;
  if (const std::string_view bus = message.after(" busId").word(); groups.empty() && !bus.empty()) {
    const std::string gpu = fmt::format("{} {} {}", host, devices_[device].device, bus);
    if (gpus_in_use_.contains(gpu)) {
      has_restarted_ = true;
      gpus_in_use_.clear();
    }
    gpus_in_use_.insert(gpu);
  }
  std::string key(message.after("commId").word());
  if (const auto parent = process.handles.find(message.after(" parent").word()); parent != process.handles.end()) {
    // Ranks that take no part in a split log nothing, so NCCL's own count is better than ours.
    const auto count = message.after("Count").number().value_or(++parent->second.children);
    key = fmt::format("{}/{}/{}", devices_[parent->second.device].observation.groups[parent->second.group].key, count,
                      message.after(" color").word());
  } else if (key.empty()) {
    key = fmt::format("{} ranks, number {}", *size, std::ranges::count(groups, *size, &SeenGroup::size) + 1);
  }
  process.handles[std::string(address)] = {device, static_cast<std::uint32_t>(groups.size())};
  groups.push_back(
      {.key = key, .backend = backend_named("nccl"), .place = MemberRank{*place}, .size = *size, .issued = 0});
  devices_[device].is_initialised.push_back(is_complete);
}

// "AllReduce: opCount 0 sendbuff 0x7bf3 recvbuff 0x7bf3 count 10 datatype 7 op 0 root 0 comm 0x4a26ff90 ..."
void NcclLog::read_call(const Handle& handle, Cursor message) {
  const trace::Operation operation = operation_named(Cursor(message).word(":"));
  const trace::Signature signature = logged_signature(operation, message);
  const bool is_transfer = trace::is_point_to_point(operation);
  // NCCL drops a collective of no elements without telling the peers.
  if (operation == trace::Operation::unknown || (signature.count == 0 && !is_transfer)) return;
  Observation& observation = devices_[handle.device].observation;
  devices_[handle.device].is_initialised[handle.group] = true;
  devices_[handle.device].last_line = lines_;
  trace::Hash arguments;
  arguments.add(message.after(" sendbuff").word()).add(message.after(" recvbuff").word()).add(signature.count);
  devices_[handle.device].call_hashes.push_back(static_cast<std::uint32_t>(arguments.value()));
  observation.calls.push_back({.signature = signature,
                               .index = is_transfer ? 0 : (*observation.groups[handle.group].issued)++,
                               .group = handle.group});
}

bool NcclLog::ends_within_a_call() const {
  if (Cursor message(last_line_); message.skip_past(kNcclInfo)) {
    constexpr std::array kStarts{"AllReduce: opCount", "AllGather: opCount", "ReduceScatter: opCount",
                                 "Reduce: opCount",    "Broadcast: opCount", "AlltoAll: opCount",
                                 "Send: opCount",      "Recv: opCount"};
    const auto begins_so = [&](std::string_view start) { return start.starts_with(message.rest()); };
    return message.has(": opCount") ? !message.has(" stream") : std::ranges::any_of(kStarts, begins_so);
  }
  return !last_line_.empty() && std::ranges::any_of(processes_, [&](const auto& process) {
    const std::string sender = fmt::format("{}:{}:", process.first.first, process.first.second);
    return sender.starts_with(last_line_) || (Cursor(last_line_).has(sender) && !Cursor(last_line_).has(" NCCL "));
  });
}

std::vector<LoggedDevice> NcclLog::finish(const std::string& origin, std::int64_t modified, bool lacks_its_end) {
  const bool is_torn = lacks_its_end || ends_within_a_call();
  for (std::size_t index = 0; index < devices_.size(); ++index) {
    devices_[index].is_torn = is_torn;
    devices_[index].is_folded = is_folded_;
    devices_[index].observation.origin = origin;
    devices_[index].observation.latest_time = modified + static_cast<std::int64_t>(index);  // restarts share a file
  }
  return std::move(devices_);
}

Account account_of_nccl_logs(std::vector<LoggedDevice> devices, std::vector<Skipped>& skipped) {
  Account account;
  std::map<std::string, Skipped> unused;
  const auto blame_unused_on = [&](const std::string& reason, bool is_damaged) {
    for (const LoggedDevice& logged : devices)
      unused[logged.observation.origin] = {logged.observation.origin, reason, is_damaged};
  };
  if (std::ranges::any_of(devices, &LoggedDevice::is_folded)) {
    account.notices.emplace(
        "NCCL's calls cannot be counted, since Ray has folded their lines; set RAY_DEDUP_LOGS=0, or give the workers' "
        "own logs");
    std::erase_if(devices, [](const LoggedDevice& logged) { return logged.is_folded; });
  }
  blame_unused_on(
      "has NCCL's calls but not the creation of their communicators; give the whole log of a run with "
      "NCCL_DEBUG_SUBSYS=INIT,COLL",
      true);
  account.has_unreadable_rank =
      !account.notices.empty() || std::ranges::any_of(devices, [](const LoggedDevice& logged) {
        return logged.has_nameless_calls || logged.is_torn;
      });
  std::erase_if(devices, [](const LoggedDevice& logged) { return logged.observation.groups.empty(); });
  if (!devices.empty()) {
    blame_unused_on("repeats another file", false);
    drop_copies(devices);
    blame_unused_on("is of an earlier run", false);
    keep_latest_logged_run(devices);
    blame_unused_on("logs no communicator of all ranks, so global ranks cannot be told; call dist.barrier() once",
                    true);
  }

  // A rank is its place in the first communicator of all.
  for (const LoggedDevice& logged : devices)
    account.world_size =
        std::max(account.world_size, std::ranges::max(logged.observation.groups, {}, &SeenGroup::size).size);
  const bool has_world = std::ssize(devices) < account.world_size ||
                         (std::ssize(devices) == account.world_size && !are_part_of_a_larger_job(devices));
  const std::vector<bool> is_cut_short = find_logs_cut_short(devices, account.world_size);
  add_unfinished_creations(devices);
  Ranks ranks;
  Ranks cut_short;
  for (LoggedDevice& logged : devices) {
    const auto everyone = std::ranges::find(logged.observation.groups, account.world_size, &SeenGroup::size);
    if (!has_world || everyone == logged.observation.groups.end()) continue;
    logged.observation.rank = GlobalRank{static_cast<std::int32_t>(*everyone->place)};
    if (!ranks.insert(logged.observation.rank).second) continue;
    everyone->description = "default_pg";
    unused.erase(logged.observation.origin);
    if (is_cut_short[&logged - devices.data()]) {
      cut_short.insert(logged.observation.rank);
    } else {
      account.observations.push_back(std::move(logged.observation));
    }
  }
  if (!cut_short.empty()) {
    account.has_unreadable_rank = true;
    account.notices.insert(fmt::format(
        "the calls of {} end before those of the other ranks: either the log lost its end, or the job hangs there; "
        "PyTorch's log or dumps tell which",
        name_ranks(cut_short)));
  }
  for (const auto& [origin, file] : unused) skipped.push_back(file);
  if (account.observations.empty()) return {.notices = account.notices};
  if (std::ranges::all_of(account.observations,
                          [](const Observation& observation) { return observation.calls.empty(); }))
    account.notices.emplace("NCCL's log holds no calls; set NCCL_DEBUG_SUBSYS=INIT,COLL");
  return account;
}

}  // namespace whyhang
