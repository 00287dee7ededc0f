#include "analyzer/ingest/trace/process_trace.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <utility>

#include "analyzer/ingest/trace/trace_refs.h"

namespace whyhang {
namespace {

// A process killed in a shorter wait may just have been caught in passing.
constexpr Seconds kLastingWait = 0.15;
constexpr std::chrono::seconds kSilenceOfStoppedProcess{2};

bool has(const std::vector<std::uint64_t>& values, std::uint64_t value) {
  return std::ranges::count(values, value) != 0;
}

class ProcessReader {
 public:
  ProcessReader(const trace::Trace& trace, JobReader& reader, Process& process)
      : trace_(trace), header_(trace.header()), refs_(trace, reader), process_(process) {
    process_.host = trace::text_of(header_.host);
    process_.pid = header_.pid;
    process_.exit_status = header_.exit_status;
    process_.parent_pid = header_.parent_pid;
    process_.arguments_digest = header_.arguments_digest;
    process_.ancestor_pid = header_.ancestor_pid;
    process_.started = static_cast<Seconds>(header_.started_unix_time_ns) / 1e9;
    process_.started_on_host = static_cast<Seconds>(header_.started_ns) / 1e9;
    process_.heard_until = since_start(header_.heartbeat_ns);
  }

  void read_life(const std::optional<HostReport>& report, PreviousRead& previous) {
    const auto now = std::chrono::steady_clock::now();
    // A lock is only seen on the writer's host, whose clock is then ours.
    const bool is_overdue =
        previous.heartbeat_ns == header_.heartbeat_ns &&
        now.time_since_epoch() > std::chrono::nanoseconds(header_.heartbeat_ns) + kSilenceOfStoppedProcess;
    heartbeat_advanced_ = previous.heartbeat_ns != 0 && header_.heartbeat_ns != previous.heartbeat_ns;
    if (std::exchange(previous.heartbeat_ns, header_.heartbeat_ns) != header_.heartbeat_ns) {
      previous.heartbeat_changed = now;
      std::swap(previous.waits_at_earlier_heartbeat, previous.waits);
    }
    previous.waits.since_ns.clear();
    previous.waits.head_orders.clear();
    previous.has_beaten = previous.has_beaten || heartbeat_advanced_;
    const bool has_no_beat = now - previous.heartbeat_changed > kSilenceOfStoppedProcess;
    const bool is_snapshot = trace_.is_snapshot();

    const auto attachments = trace_.all<trace::AttachmentEntry>();
    if (!attachments.empty())
      process_.attach_timeout = static_cast<Seconds>(attachments.front().second.timeout_ns) / 1e9;

    if (header_.state == trace::ProcessState::exited) {
      process_.life = Life::exited;
      process_.is_exiting = trace_.locked_by_writer();
    } else if (process_.is_attached()) {
      const trace::AttachmentEntry& found = attachments.front().second;
      process_.life = found.is_gone != 0 ? Life::dead : found.is_stopped != 0 ? Life::stopped : Life::running;
    } else if (header_.state != trace::ProcessState::recording) {
      process_.life = Life::unrecorded;
    } else if (trace_.locked_by_writer()) {
      process_.life = has_no_beat || is_overdue ? Life::stopped : Life::running;
    } else if (header_.termination.signal != 0) {
      process_.life = Life::dead;
    } else if (report) {
      process_.life = !report->condition.exists ? Life::dead
                      : !report->host_is_alive  ? Life::no_news
                      : report->condition.beats ? Life::running
                                                : Life::stopped;
    } else if (heartbeat_advanced_ || (is_snapshot && previous.has_beaten && !has_no_beat)) {
      process_.life = Life::running;
    } else {
      process_.life = is_snapshot ? Life::no_news : Life::dead;
    }
    if (!report) return;
    // A host may beat more seldom than it is read.
    heartbeat_advanced_ = previous.has_beaten && process_.life == Life::running;
    process_.news_period = report->news_period;
    process_.is_summary = report->is_summary;
    if (report->condition.has_moved_on) process_.outdated_for = report->outdated_for;
    if (!report->condition.has_moved_on) process_.state_digest = report->state_digest;
    needs_past_creations_ = report->needs_past_creations;
  }

  // Without a launcher's word, a rank is what it is in its first communicator, and each device of a process is one.
  std::vector<Membership> read_members() {
    groups_ = read_groups(refs_, process_);
    auto entries = trace_.all<trace::CommunicatorEntry>();
    for (auto& [ref, entry] : entries) {
      entry.rank = plausible_rank(entry.rank);
      entry.size = plausible_size(entry.size);
    }
    const bool has_rank = plausible_rank(header_.rank) != trace::kNoRank;
    process_.rank = GlobalRank{has_rank          ? header_.rank
                               : entries.empty() ? 0
                                                 : std::max(entries.front().second.rank, 0)};
    std::map<std::uint64_t, int> own_members;
    for (const auto& [ref, entry] : entries) {
      if (!has_rank) ++own_members[entry.identity];
    }
    std::vector<Membership> memberships;
    memberships.reserve(entries.size());
    for (const auto& [ref, entry] : entries) {
      const bool is_one_of_several = !has_rank && entry.identity != 0 && own_members[entry.identity] > 1;
      Member& member = process_.members.emplace_back(
          Member{.process = &process_,
                 .place = MemberRank{entry.rank},
                 .rank = is_one_of_several ? GlobalRank{entry.rank} : process_.rank,
                 .state = entry.state,
                 .users = entry.users,
                 .position = entry.position,
                 .error = entry.error,
                 .device = entry.device > 0 ? std::optional(entry.device - 1) : std::nullopt,
                 .waiting = entry.waiting,
                 .group = value_at(groups_, entry.group),
                 .split_balance = entry.split_balance,
                 .has_failed_call = entry.has_failed_call != 0,
                 .closing_stack = refs_.stack(entry.closing_site),
                 .has_unrecorded_waits = entry.has_unrecorded_waits != 0});
      if (entry.has_live_graph != 0)
        member.live_graph = {refs_.site(entry.graph_site), refs_.site(entry.graph_call_site)};
      subjects_[ref] = {&member, nullptr};
      const auto group = trace_.get<trace::GroupEntry>(entry.group);
      memberships.push_back(
          {.member = &member,
           .identity = entry.identity,
           .alias = entry.alias,
           .world = entry.world,
           .place = member.place,
           .size = entry.size,
           .backend = entry.backend,
           .has_weak_identity = entry.weak_identity != 0,
           .is_of_a_group = group.has_value(),
           .name = refs_.text(entry.group != 0 ? group.value_or(trace::GroupEntry{}).name : entry.name),
           .description = refs_.text(group.value_or(trace::GroupEntry{}).description),
           .backend_name = refs_.text(entry.backend_name)});
    }
    for (const auto& [ref, entry] : trace_.all<trace::ChannelEntry>()) {
      Member* member = value_at(subjects_, entry.communicator).member;
      if (member == nullptr) continue;
      const auto peer = entry.peer == trace::kNoPeer ? std::nullopt : std::optional(MemberRank{entry.peer});
      Channel channel{entry.operation, peer, entry.tag, entry.position.calls(), entry.finished, {}};
      channel.has_lost_count = !has_padding_for_fields() && entry.has_lost_count != 0;
      if (!has_padding_for_fields() && entry.is_shared != 0) {
        channel.shared_digest = entry.position.digest();
        channel.pairing = Pairing::unknown;
      } else {
        channel.sizes = entry.position;
      }
      subjects_[ref] = {member, &member->channels.emplace_back(std::move(channel))};
    }
    return memberships;
  }

  void read_replicas() {
    const ModelParts parts(trace_);
    for (const auto& [ref, entry] : trace_.all<trace::ModelEntry>()) {
      Replica& replica = (entry.wrapper == trace::Wrapper::ddp ? process_.replicas : process_.other_wrappers)
                             .emplace_back(read_replica(refs_, parts, ref, entry));
      replica.process = &process_;
      replica.member = value_at(subjects_, entry.communicator).member;
      replicas_[ref] = &replica;
    }
    process_.wrappings = read_wrappings(refs_);
    for (const auto& [ref, entry] : trace_.all<trace::ModuleEntry>()) {
      if (entry.name != 0) modules_[ref] = refs_.job().keep_module(trace_.text(entry.name));
      const Replica* replica = value_at(replicas_, entry.model);
      if (replica != nullptr && entry.bucket < replica->buckets().size())
        units_[ref] = &process_.units.emplace_back(ShardedUnit{replica, &replica->buckets()[entry.bucket]});
    }
    for (const auto& [ref, entry] : trace_.all<trace::TrainingEntry>()) process_.training = entry;
  }

  DeviceReader read_device() {
    return {refs_, process_, [this](trace::Ref ref) { return value_at(subjects_, ref).member; }};
  }

  void read_heads(DeviceReader& device, PreviousRead& previous) {
    device.finish_heads();
    for (Member& member : process_.members) {
      if (member.head.calls.empty()) continue;
      const std::uint64_t order = member.head.calls.front()->order;
      previous.waits.head_orders.push_back(order);
      member.head.lasting = member.head.duration >= kLastingWait &&
                            (process_.has_ended() ||
                             (heartbeat_advanced_ && has(previous.waits_at_earlier_heartbeat.head_orders, order)));
      // From outside, the order of the calls on a device is only presumed.
      if (process_.is_attached()) member.head.lasting = member.head.duration >= *process_.attach_timeout;
    }
  }

  void read_calls(DeviceReader& device) {
    process_.calls.reserve(trace_.records().size());  // so that the pointers below stay valid
    Replica* in_forward = nullptr;
    for (const trace::Record& record : trace_.records()) {
      Replica* replica = value_at(replicas_, record.model);
      if (record.kind == trace::RecordKind::forward && replica != nullptr) {
        replica->forwards.push_back({record.sequence() + 1, record.step, refs_.site(record.site),
                                     (record.flags & trace::kNoSyncRecord) != 0, since_start(record.time_ns)});
        if (record.step == replica->round.step) replica->round.order = record.sequence() + 1;
        in_forward = replica->wrapper == trace::Wrapper::ddp ? replica : nullptr;
      }
      if (record.kind == trace::RecordKind::backward && replica != nullptr && !replica->forwards.empty()) {
        replica->forwards.back().backward_order = record.sequence() + 1;
        replica->forwards.back().no_sync = (record.flags & trace::kNoSyncRecord) != 0;
      }
      // A forward without gradients broadcasts the buffers too, and is no step.
      if (record.purpose != trace::Purpose::buffers && record.purpose != trace::Purpose::bucket_rebuild &&
          record.kind != trace::RecordKind::forward)
        in_forward = nullptr;
      const bool sends_buffers_of_step = record.purpose == trace::Purpose::buffers && in_forward != nullptr;
      if (sends_buffers_of_step) replica = in_forward;
      const auto [member, channel] = value_at(subjects_, record.subject);
      if (record.kind == trace::RecordKind::split && member != nullptr) {
        Splits& splits = member->splits[record.position.calls()];
        (record.signature.operation == trace::Operation::send ? splits.sent : splits.received)
            .push_back(record.signature);
      }
      if (record.kind != trace::RecordKind::call || member == nullptr || record.progress() == trace::Progress::rejected)
        continue;
      // The counters were read before the ring. A later call belongs to the next read.
      if (record.position.calls() >= (channel != nullptr ? channel->posted : member->issued())) continue;
      (channel != nullptr ? channel->history : member->collectives)
          .calls.push_back(&process_.calls.emplace_back(
              Call{.member = member,
                   .channel = channel,
                   .position = record.position,
                   .order = record.sequence() + 1,
                   .signature = record.signature,
                   .age = age_of(header_, record.time_ns),
                   .time = since_start(record.time_ns),
                   .site = refs_.site(record.site),
                   .function = refs_.text(record.function),
                   .replica = replica,
                   .module = record.model == 0 ? nullptr : value_at(modules_, record.model),
                   .stack = refs_.stack(record.site),
                   .step = sends_buffers_of_step ? replica->forwards.back().step : record.step,
                   .bucket = record.bucket,
                   .tag = channel == nullptr       ? 0
                          : channel->shared_digest ? static_cast<std::int32_t>(record.end.value)
                                                   : channel->tag,
                   .progress = record.progress(),
                   .thread = record.thread,
                   .purpose = record.purpose,
                   .replayed = (record.flags & trace::kReplayedRecord) != 0,
                   .in_backward = (record.flags & trace::kInBackwardRecord) != 0,
                   .in_handler = (record.flags & trace::kInHandlerRecord) != 0,
                   .grouped = (record.flags & trace::kGroupedRecord) != 0,
                   .follows_in_batch = record.batch != 0,
                   .is_contended = (record.flags & trace::kContendedRecord) != 0}));
      if (record.progress() == trace::Progress::awaited) {
        process_.calls.back().progress = trace::Progress::pending;
        awaited_.push_back(&process_.calls.back());
      }
      if (channel == nullptr && record.end.timeline == 0)
        process_.calls.back().partner = static_cast<std::int32_t>(record.end.value - 1);
      place_in_training(process_.calls.back(), record);
      device.place(process_.calls.back(), *member, record);
    }
    // Threads that race may reach the ring in another order than the counter.
    const auto sort = [](CallHistory& history) {
      if (!std::ranges::is_sorted(history.calls, {}, &Call::index)) std::ranges::sort(history.calls, {}, &Call::index);
    };
    for (Member& member : process_.members) {
      sort(member.collectives);
      for (Channel& channel : member.channels) sort(channel.history);
    }
  }

  void read_threads(const DeviceReader& device, PreviousRead& previous) {
    if (process_.life == Life::unrecorded) return;
    const auto creations = read_creations(refs_, process_, groups_, needs_past_creations_,
                                          [this](trace::Ref ref) { return value_at(subjects_, ref).member; });
    for (const auto& [ref, entry] : trace_.all<trace::ThreadEntry>()) {
      Thread& thread = process_.threads.emplace_back(Thread{entry.slot,
                                                            entry.id != 0,
                                                            entry.only_python_thread != 0,
                                                            {},
                                                            refs_.reader().text(trace::text_of(entry.name)),
                                                            entry.id});
      for (Member& member : process_.members) {
        if (entry.is_reused != 0 && member.is_used_by(entry.slot)) member.users |= 1ULL << trace::kPassingThreadSlot;
      }
      const bool failed =
          process_.has_ended() && !process_.ended_well() && entry.first_failed_wait.kind != trace::WaitKind::none;
      const trace::Wait& wait = failed ? entry.first_failed_wait : entry.wait_at(header_.heartbeat_ns);
      thread.is_polling = &wait == &entry.polled_wait;
      if (wait.kind == trace::WaitKind::none || process_.ended_well() || process_.outdated_for) continue;
      if (wait.kind == trace::WaitKind::creation && !creations.contains(wait.subject)) continue;  // only by damage
      previous.waits.since_ns.push_back(wait.since_ns);
      const Seconds age = age_of(header_, wait.since_ns);
      const bool awaits_device = wait.kind == trace::WaitKind::device || trace::is_teardown(wait.kind);
      const Seconds duration = awaits_device ? std::min(age, device.idle_for()) : age;
      const bool lasting =
          process_.has_ended()
              ? failed || age >= kLastingWait
              : process_.is_attached() ||
                    (heartbeat_advanced_ && has(previous.waits_at_earlier_heartbeat.since_ns, wait.since_ns));
      const auto [member, channel] = value_at(subjects_, wait.subject);
      thread.wait = Wait{wait.kind,
                         member,
                         channel,
                         wait.index,
                         value_at(replicas_, wait.subject),
                         refs_.site(wait.site),
                         duration,
                         wait.has_timeout != 0,
                         lasting,
                         failed,
                         device.predecessors(wait.behind),
                         value_at(creations, wait.subject),
                         wait.may_be_caught != 0};
      if (!has_padding_for_fields() && wait.awaited_calls > 1) add_awaited_calls(*thread.wait, wait);
    }
    read_host_state(refs_, process_);
  }

  // Some fields stand where format 2 had padding, which may hold anything.
  bool has_padding_for_fields() const { return header_.version == trace::kFirstReleasedVersion; }

  // The marks are this wait's if they are as many as it says. Otherwise only its first call is known, which is enough
  // where it needs all and that is a receive.
  void add_awaited_calls(Wait& wait, const trace::Wait& recorded) const {
    const auto is_first = [&](const Call* call) {
      return call->member == wait.member && call->channel == wait.channel && call->index() == wait.index;
    };
    wait.needs_any = recorded.needs_any != 0;
    if (awaited_.size() == recorded.awaited_calls && std::ranges::any_of(awaited_, is_first)) wait.calls = awaited_;
    const bool needs_first =
        !wait.needs_any && wait.channel != nullptr && wait.channel->operation == trace::Operation::recv;
    if (!needs_first && wait.calls.empty()) wait.has_timeout = true;  // so that it proves nothing
  }

  // A rank may turn slow after days, so waits are also measured since some earlier reads. Each scale keeps two, and
  // lets the older go at four times the interval of the scale before.
  void recall_earlier_waiting(PreviousRead& previous, std::optional<std::uint64_t> tick) {
    constexpr std::size_t kScales = 4;
    std::uint64_t ticks_apart = 1;
    if (tick) previous.earlier_waiting.resize(kScales);
    for (std::vector<EarlierWaiting>& kept : previous.earlier_waiting) {
      if (tick && *tick % ticks_apart == 0) {
        EarlierWaiting& now =
            kept.emplace_back(EarlierWaiting{process_.calls.empty() ? 0 : process_.calls.back().time, {}});
        for (const auto& [ref, subject] : subjects_) {
          if (subject.channel == nullptr) now.by_communicator[ref] = subject.member->waiting;
        }
        if (kept.size() > 2) kept.erase(kept.begin());
      }
      ticks_apart *= 4;
      if (kept.size() < 2) continue;
      process_.earlier_times.push_back(kept.front().time);
      for (const auto& [ref, subject] : subjects_) {
        if (subject.channel == nullptr)
          subject.member->earlier_waiting.push_back(value_at(kept.front().by_communicator, ref));
      }
    }
  }

 private:
  Seconds since_start(std::uint64_t time_ns) const {
    return static_cast<Seconds>(time_ns - std::min(time_ns, header_.started_ns)) / 1e9;
  }

  void place_in_training(Call& call, const trace::Record& record) {
    call.has_step = call.replica != nullptr || (record.flags & trace::kSteppedRecord) != 0;
    call.place = record.place;
    if (call.is_of_fsdp()) call.unit = value_at(units_, record.model);
    if (record.detail == 0) return;
    const auto [known, is_new] = details_.try_emplace(record.detail);
    if (is_new) {
      if (const ParameterIndices numbers = trace_.array<std::uint32_t>(record.detail); !numbers.empty())
        known->second.first = refs_.job().keep_indices({numbers.begin() + 1, numbers.end()});
      if (const std::string_view shape = trace_.text(record.detail); !shape.empty())
        known->second.second = refs_.job().keep_module(shape);
    }
    std::tie(call.missing, call.shape) = known->second;
  }

  struct Subject {
    Member* member = nullptr;
    Channel* channel = nullptr;
  };

  const trace::Trace& trace_;
  const trace::Header& header_;
  TraceRefs refs_;
  Process& process_;
  bool heartbeat_advanced_ = false;
  bool needs_past_creations_ = true;
  GroupsByRef groups_;
  std::vector<const Call*> awaited_;
  FlatMap<trace::Ref, Subject> subjects_;
  FlatMap<trace::Ref, Replica*> replicas_;
  std::unordered_map<trace::Ref, const std::string_view*> modules_;
  std::unordered_map<trace::Ref, const ShardedUnit*> units_;
  std::unordered_map<trace::Ref, std::pair<const ParameterIndices*, const std::string_view*>> details_;
};

}  // namespace

std::vector<Membership> read_process(const trace::Trace& trace, const std::optional<HostReport>& report,
                                     PreviousRead& previous, std::optional<std::uint64_t> tick, JobReader& job,
                                     Process& process) {
  ProcessReader reader(trace, job, process);
  reader.read_life(report, previous);
  std::vector<Membership> memberships = reader.read_members();
  reader.read_replicas();
  DeviceReader device = reader.read_device();
  reader.read_calls(device);
  reader.recall_earlier_waiting(previous, tick);
  reader.read_heads(device, previous);
  reader.read_threads(device, previous);
  for (const auto& [name, feature] : latest_features(trace)) {
    if (feature.works == 0) job.notices.insert(fmt::format("{} is off: {}", name, trace.text(feature.state)));
  }
  for (const auto& [ref, notice] : trace.all<trace::NoticeEntry>()) job.notices.emplace(trace.text(notice.text));
  return memberships;
}

}  // namespace whyhang
