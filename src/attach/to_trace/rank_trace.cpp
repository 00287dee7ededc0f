#include "attach/to_trace/rank_trace.h"

#include <algorithm>
#include <tuple>
#include "trace/device_entries.h"
#include "trace/frame_origin.h"

namespace whyhang::attach {
namespace {

trace::Ref begin_trace(TraceDraft& draft, const RankIdentity& identity, const trace::AttachmentEntry& attachment) {
  trace::Header& header = draft.header();
  draft.add(attachment);
  return header.latest_world = draft.add(trace::WorldEntry{.store = identity.store,
                                                           .since_ns = header.started_ns,
                                                           .rank = header.rank,
                                                           .size = header.world_size,
                                                           .kind = trace::WorldKind::default_group});
}

trace::Ref add_group(TraceDraft& draft, const std::string& name, const std::string& description,
                     const std::vector<std::uint32_t>& ranks, trace::Ref site = 0) {
  return draft.add(trace::GroupEntry{draft.text(name), draft.text(description), draft.add_all(ranks), site,
                                     draft.header().latest_world});
}

trace::Position position_at(std::uint64_t calls) { return {calls << trace::Position::kDigestBits}; }

// Backends that count in different ways cannot be compared, so they get different identities.
trace::CommunicatorEntry describe_backend(const TorchGroup& group, const GroupBackend& backend, trace::Ref entry,
                                          std::int32_t global_rank) {
  trace::Hash identity = trace::Hash()
                             .add(group.name)
                             .add(group.size)
                             .add(static_cast<int>(backend.kind))
                             .add(backend.is_hooked    ? 2
                                  : backend.is_counted ? 1
                                                       : 0);
  for (const std::uint32_t rank : group.ranks) identity.add(rank);
  return {.identity = identity.value(),
          .position = position_at(backend.collectives),
          .group = entry,
          .rank = group.place_of(global_rank).value_or(-1),
          .size = group.size,
          .backend = backend.kind,
          .state = trace::CommunicatorState::open};
}

class RankTrace {
 public:
  RankTrace(const RankIdentity& identity, const RankHistory& rank)
      : rank_(rank),
        look_(rank.agreed),
        calls_(
            list_calls(rank, identity.header.started_unix_time_ns - identity.header.started_ns, identity.timeout_ns)),
        draft_(identity.header, (2 * calls_.all.size()) + look_.models.size() + 1) {
    draft_.header().heartbeat_ns = look_.time_ns;
    begin_trace(draft_, identity, {identity.timeout_ns, look_.is_stopped});
    for (const std::string& notice : look_.notices) draft_.add(trace::NoticeEntry{draft_.text(notice)});
  }

  std::string write() {
    assign_slots();
    add_groups();
    add_models();
    add_records();
    for (const ThreadLook& thread : look_.threads) {
      if (slots_.contains(thread.id)) add_thread(thread);
    }
    add_stacks(draft_, rank_, calls_, slots_);
    return draft_.finish();
  }

 private:
  struct Placed {
    trace::Ref subject = 0;
    std::uint64_t index = 0;
    trace::Marker end{};
    std::uint64_t sequence = 0;
  };

  void assign_slots() {
    for (const ThreadLook& thread : look_.threads) {
      const bool communicates =
          calls_.waits.contains(thread.id) ||
          (thread.handle != 0 && std::ranges::count(calls_.all, thread.handle, &RankCall::thread_handle) != 0);
      if ((slots_.empty() || communicates) && slots_.size() < trace::kPassingThreadSlot)
        slots_.emplace(thread.id, slots_.size());
    }
  }

  // Autograd's threads, and one that is not known, work for the main thread.
  std::uint8_t slot_of(const RankCall& call) const {
    const auto maker = std::ranges::find(look_.threads, call.thread_handle, &ThreadLook::handle);
    const Pid thread = call.caller != nullptr                                    ? call.caller->id
                       : call.thread_handle != 0 && maker != look_.threads.end() ? maker->id
                                                                                 : 0;
    if (slots_.contains(thread)) return slots_.at(thread);
    return call.thread_handle == 0 || call.in_backward ? 0 : trace::kPassingThreadSlot;
  }

  void add_groups() {
    for (const TorchGroup& group : look_.groups) {
      const trace::Ref entry = groups_[group.name] = add_group(draft_, group.name, group.description, group.ranks);
      for (const GroupBackend& backend : group.backends) {
        communicators_[&backend] = &draft_.writer().add(describe_backend(group, backend, entry, draft_.header().rank));
        if (backend.kind == trace::Backend::nccl && !backend.is_counted)
          draft_.add(trace::NoticeEntry{
              draft_.text("calls over NCCL are not seen with this PyTorch, or without its Flight Recorder")});
      }
    }
  }

  void add_models() {
    for (const DdpModel& model : look_.models) {
      // Nothing tells such twins apart in the same way on every rank.
      const auto is_twin = [&](const DdpModel& other) {
        return &other != &model && other.parameters == model.parameters && other.group == model.group;
      };
      const auto group = std::ranges::find(look_.groups, model.group, &TorchGroup::native);
      if (std::ranges::any_of(look_.models, is_twin) || group == look_.groups.end() || group->backends.empty())
        continue;
      const auto bucket = std::ranges::find(calls_.all, &model, &RankCall::model);
      const GroupBackend* backend = bucket != calls_.all.end() ? bucket->backend : &group->backends.back();
      models_[&model] = add_ddp_model(draft_, look_, model, draft_.writer().ref_of(communicators_[backend]), calls_);
    }
  }

  // Only open transfers can be paired, since it is not known how many came before. Finished ones get tags that no
  // counterpart has.
  void place_transfer(const RankCall& call, trace::Ref communicator, Placed& placed) {
    const trace::Operation operation = call.signature.operation;
    const std::int32_t tag = !call.is_finished ? call.tag : operation == trace::Operation::send ? -1 : -2;
    trace::ChannelEntry*& channel = channels_[{communicator, operation, call.signature.peer, tag}];
    if (channel == nullptr)
      channel = &draft_.writer().add(trace::ChannelEntry{
          .communicator = communicator, .peer = call.signature.peer, .tag = tag, .operation = operation});
    placed = {draft_.writer().ref_of(channel), channel->position.calls()};
    channel->position = position_at(placed.index + 1);
    if (call.is_finished) ++channel->finished;
  }

  // The device is presumed to run the first open call, with all others behind it. Transfers from one line are a batch.
  void place_on_device(const RankCall& call, const RankCall* previous, trace::Record& record) {
    const RankCall& first = *calls_.first_open_on_device();
    if (timelines_.empty())
      draft_.add(trace::FeatureEntry{draft_.text(std::string(trace::kStreamProgressFeature)), 0, 1});
    trace::TimelineEntry*& timeline = timelines_[call.backend];
    if (timeline == nullptr)
      timeline = &draft_.writer().add(
          trace::TimelineEntry{.changed_ns = rank_.has_made_progress ? rank_.quiet_since_ns : first.made_ns,
                               .communicator = draft_.writer().ref_of(communicators_[call.backend]),
                               .progress = &call == &first ? 1U : 0U,
                               .state = trace::TimelineState::following});
    const bool joins_batch = previous != nullptr && previous->is_transfer() && call.is_transfer() &&
                             !previous->is_finished && previous->backend == call.backend && previous->is_on_device;
    if (joins_batch && is_in_a_batch(call)) {
      record.batch = batch_;
    } else {
      timeline->marked += 2;
      batch_ = draft_.header().records_begun + 1;
    }
    record.end = {draft_.writer().ref_of(timeline), timeline->marked};
    if (call.backend != first.backend) record.behind[0] = placed_.at(&first).end;
  }

  static bool is_in_a_batch(const RankCall& call) {
    return call.frames == nullptr || std::ranges::any_of(*call.frames, [](const PythonFrame& frame) {
             return frame.code->function == "batch_isend_irecv";
           });
  }

  static std::string function_of(const PythonFrames& frames) {
    std::string function;
    for (const PythonFrame& frame : frames) {
      if (frame.code->kind == trace::FrameKind::user) break;
      if (trace::is_distributed_function(frame.code->file, frame.code->function)) function = frame.code->function;
    }
    return function;
  }

  trace::Record describe(const RankCall& call) {
    trace::Record record{.kind = trace::RecordKind::call,
                         .purpose = call.purpose,
                         .thread = slot_of(call),
                         .flags = call.in_backward ? trace::kInBackwardRecord : std::uint8_t{0},
                         .time_ns = call.made_ns,
                         .signature = call.signature,
                         .step = call.step,
                         .bucket = call.bucket};
    record.end.value = static_cast<std::uint32_t>(call.partner + 1);
    if (call.frames != nullptr) {
      const auto [known, is_new] = stacks_.try_emplace(call.frames.get());
      if (is_new) known->second = {draft_.site(*call.frames), draft_.text(function_of(*call.frames))};
      std::tie(record.site, record.function) = known->second;
    }
    if (models_.contains(call.model)) record.model = models_[call.model].entry;
    if (call.caller == nullptr) return record;
    if (call.caller->exception) record.flags |= trace::kInHandlerRecord;
    if (call.caller->call.sharded_module) add_sharded_module(draft_, *call.caller->call.sharded_module, record);
    return record;
  }

  // The line of a backward stands for that of its forward, which is in the same loop.
  void add_forward(trace::Ref model, std::uint32_t step, trace::Ref site, std::uint64_t time_ns) {
    draft_.writer().append(
        {.kind = trace::RecordKind::forward, .time_ns = time_ns, .site = site, .model = model, .step = step},
        trace::Progress::unknown);
  }

  void add_forwards_without_buckets(const RankCall* next) {
    for (auto& [model, refs] : models_) {
      const bool has_later_bucket =
          next != nullptr && std::ranges::any_of(calls_.all, [&, own = model](const RankCall& call) {
            return call.model == own && !placed_.contains(&call);
          });
      if (refs.step_without_buckets && !has_later_bucket)
        add_forward(refs.entry, *std::exchange(refs.step_without_buckets, std::nullopt), 0,
                    next != nullptr ? next->made_ns : look_.time_ns);
    }
  }

  void add_records() {
    const RankCall* previous = nullptr;
    bool has_open_call = false;
    for (const RankCall& call : calls_.all) {
      trace::Record record = describe(call);
      if (!call.is_finished && !std::exchange(has_open_call, true)) add_forwards_without_buckets(&call);
      if (record.model != 0 && call.model != nullptr && call.bucket == 0)
        add_forward(record.model, call.step, record.site, call.made_ns);
      trace::CommunicatorEntry& communicator = *communicators_[call.backend];
      Placed placed{draft_.writer().ref_of(&communicator), call.index};
      if (call.is_transfer()) {
        place_transfer(call, placed.subject, placed);
      } else if (!call.backend->is_counted) {
        communicator.position = position_at(1);
      }
      if (call.thread_handle != 0) communicator.users |= std::uint64_t{1} << record.thread;
      const bool is_on_its_way = call.is_on_device && !call.is_finished;
      if (is_on_its_way) place_on_device(call, previous, record);
      record.subject = placed.subject;
      record.position = position_at(placed.index);
      placed.end = record.end;
      placed.sequence = draft_.writer().append(record, call.is_finished ? trace::Progress::finished
                                                       : is_on_its_way  ? trace::Progress::unknown
                                                                        : trace::Progress::pending);
      placed_[previous = &call] = placed;
    }
    add_forwards_without_buckets(nullptr);
  }

  trace::Ref add_creation(const ThreadLook& thread) {
    const trace::Ref site = draft_.site(thread.frames);
    if (!thread.call.new_group)  // the program builds a group by hand
      return draft_.add(trace::CreationEntry{.site = site,
                                             .function = draft_.text("ProcessGroupGloo"),
                                             .kind = trace::CreationKind::group,
                                             .progress = trace::Progress::pending});
    const NewGroup& group = *thread.call.new_group;
    const bool is_default = group.ranks.empty();
    const trace::Ref entry =
        groups_.contains(group.name) ? groups_[group.name] : add_group(draft_, group.name, "", group.ranks, site);
    return draft_.add(trace::CreationEntry{.group = entry,
                                           .site = site,
                                           .function = draft_.text(function_of(thread.frames)),
                                           .rank = is_default ? draft_.header().rank : group.rank,
                                           .size = is_default ? draft_.header().world_size : group.size,
                                           .kind = trace::CreationKind::group,
                                           .progress = trace::Progress::pending,
                                           .thread = slots_.at(thread.id)});
  }

  void add_exception(const PythonException& exception, std::uint64_t order, bool is_uncaught) {
    draft_.add(trace::ExceptionEntry{order, order, draft_.text(exception.type), draft_.site(exception.frames), 0,
                                     is_uncaught, exception.cause});
  }

  void add_thread(const ThreadLook& thread) {
    trace::ThreadEntry entry{.id = thread.id, .slot = slots_.at(thread.id)};
    entry.only_python_thread = std::ranges::none_of(
        look_.threads, [&](const ThreadLook& other) { return &other != &thread && could_make_calls(other); });
    std::uint64_t order = draft_.header().records_begun;
    if (const auto found = calls_.waits.find(thread.id); found != calls_.waits.end()) {
      const ThreadWait& wait = found->second;
      const Placed placed = wait.call != nullptr ? placed_.at(wait.call) : Placed{.sequence = order};
      // No wait proves anything: the program may catch its timeout, and some transfers and streams are not seen.
      entry.wait = {
          .since_ns = wait.since_ns, .site = draft_.site(thread.frames), .kind = wait.kind, .may_be_caught = 1};
      if (wait.kind == trace::WaitKind::creation) entry.wait.subject = add_creation(thread);
      if (wait.kind == trace::WaitKind::device) entry.wait.behind[0] = placed.end;
      if (wait.kind == trace::WaitKind::call)
        std::tie(entry.wait.subject, entry.wait.index, order) =
            std::tuple(placed.subject, placed.index, placed.sequence);
      if (thread.exception) add_exception(*thread.exception, order, false);
    }
    if (entry.slot == 0 && look_.fatal_exception && rank_.is_quiet) add_exception(*look_.fatal_exception, order, true);
    draft_.add(entry);
  }

  const RankHistory& rank_;
  const Look& look_;
  RankCalls calls_;
  TraceDraft draft_;
  ThreadSlots slots_;
  std::map<std::string, trace::Ref> groups_;
  std::map<const GroupBackend*, trace::CommunicatorEntry*> communicators_;
  std::map<const GroupBackend*, trace::TimelineEntry*> timelines_;
  std::map<std::tuple<trace::Ref, trace::Operation, std::int32_t, std::int32_t>, trace::ChannelEntry*> channels_;
  std::map<const DdpModel*, ModelRefs> models_;
  std::map<const PythonFrames*, std::pair<trace::Ref, trace::Ref>> stacks_;
  std::map<const RankCall*, Placed> placed_;
  std::uint64_t batch_ = 0;
};

}  // namespace

std::string make_trace(const RankIdentity& identity, const RankHistory& rank) {
  return RankTrace(identity, rank).write();
}

std::string make_trace_of_gone_rank(const RankIdentity& identity, const std::vector<const RankHistory*>& peers) {
  TraceDraft draft(identity.header, 1);
  begin_trace(draft, identity, {.timeout_ns = identity.timeout_ns, .is_gone = 1});
  std::map<std::uint64_t, trace::CommunicatorEntry*> communicators;
  std::map<std::string, trace::Ref> groups;
  for (const RankHistory* peer : peers) {
    for (const TorchGroup& group : peer->agreed.groups) {
      if (!group.place_of(identity.header.rank)) continue;
      trace::Ref& entry = groups[group.name];
      if (entry == 0) entry = add_group(draft, group.name, group.description, group.ranks);
      for (const GroupBackend& backend : group.backends) {
        const trace::CommunicatorEntry described = describe_backend(group, backend, entry, identity.header.rank);
        trace::CommunicatorEntry*& own = communicators[described.identity];
        if (own == nullptr) own = &draft.writer().add(described);
        for (const GroupCall& call : backend.calls) {
          if (!call.is_finished && !call.is_transfer())
            own->position = position_at(std::min(own->position.calls(), call.index));
        }
      }
    }
  }
  return draft.finish();
}

}  // namespace whyhang::attach
