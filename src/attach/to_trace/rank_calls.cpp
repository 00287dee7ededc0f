#include "attach/to_trace/rank_calls.h"

#include <algorithm>
#include <ranges>
#include "analyzer/ingest/common/torch_names.h"
#include "inspect/torch_functions.h"

namespace whyhang::attach {
namespace {

using trace::Operation;
using trace::WaitKind;

void describe_by_frames(RankCall& call) {
  if (call.frames == nullptr) return;
  // Only autograd's own threads make calls without running Python.
  call.in_backward = call.frames->empty() || is_in_backward(*call.frames);
  for (const PythonFrame& frame : *call.frames) {
    if (frame.code->kind == trace::FrameKind::user || call.purpose != trace::Purpose::unknown) break;
    call.purpose = inspect::purpose_of_function(frame.code->file, frame.code->function);
    if (&frame == call.frames->data() && frame.is("/nn/parallel/distributed.py", "_pre_forward") &&
        call.signature.operation == Operation::broadcast)
      call.purpose = trace::Purpose::bucket_rebuild;
  }
}

// A call is made on one line of torch.distributed's function, and waited for on another.
std::uint64_t key_of_callers(const PythonFrames& frames) {
  const auto makes_the_call = [](const PythonFrame& frame) { return inspect::only_makes_the_call(frame.code->file); };
  return key_of({std::ranges::find_if_not(frames, makes_the_call), frames.end()});
}

class WaitFinder {
 public:
  WaitFinder(const RankHistory& rank, const ThreadLook& thread, RankCalls& calls, std::uint64_t timeout_ns)
      : look_(rank.agreed),
        thread_(thread),
        history_(rank.threads.at(thread.id)),
        calls_(calls),
        is_quiet_(rank.is_quiet),
        since_ns_(std::max(history_.same_stack_since_ns, rank.quiet_since_ns)),
        has_outlasted_timeout_(look_.time_ns - since_ns_ >= timeout_ns),
        group_(thread.call.group ? &look_.groups[*thread.call.group] : nullptr),
        operation_(operation_named(thread.call.function)) {}

  std::optional<ThreadWait> find() {
    if (history_.same_stack_since_ns == look_.time_ns || thread_.wait.resource == trace::Resource::gil)
      return std::nullopt;
    if (thread_.call.new_group || thread_.native_wait == NativeWait::constructor)
      return is_quiet_ ? std::optional(ThreadWait{WaitKind::creation, nullptr, since_ns_}) : std::nullopt;
    const bool is_asleep = history_.asleep_since_ns < look_.time_ns;
    if (const std::optional<Operation> transfer = awaited_transfer())
      return is_asleep ? std::optional(await_transfer(*transfer)) : std::nullopt;
    if (RankCall* call = awaited_on_host()) return await(*call);
    const RankCall* on_device = calls_.first_open_on_device();
    if (on_device != nullptr && is_quiet_ &&
        (!thread_.is_blocked() || thread_.native_wait == NativeWait::device || group_ != nullptr))
      return ThreadWait{WaitKind::device, on_device, history_.has_moved ? since_ns_ : on_device->made_ns};
    if (!is_quiet_ || !thread_.is_blocked()) return std::nullopt;
    if (RankCall* call = add_call_that_only_the_stack_shows()) return await(*call);
    // It waits for peers, in a group that is not known, and must not be blamed as if it were stuck by itself.
    const bool waits_for_peers =
        thread_.native_wait == NativeWait::work || (group_ != nullptr && operation_ != Operation::unknown);
    return waits_for_peers ? std::optional(ThreadWait{WaitKind::call, nullptr, since_ns_}) : std::nullopt;
  }

 private:
  std::optional<Operation> awaited_transfer() const {
    if (thread_.native_wait == NativeWait::send) return Operation::send;
    if (thread_.native_wait == NativeWait::recv) return Operation::recv;
    const bool is_unseen = thread_.native_wait == NativeWait::unknown && thread_.wait.futex != 0;
    return is_unseen && trace::is_point_to_point(operation_) ? std::optional(operation_) : std::nullopt;
  }

  template <typename Fits>
  RankCall* first_open_on_host(const Fits& fits) const {
    const auto found = std::ranges::find_if(
        calls_.all, [&](const RankCall& call) { return !call.is_finished && !call.is_on_device && fits(call); });
    return found == calls_.all.end() ? nullptr : &*found;
  }

  RankCall& add_call(const TorchGroup& group, const GroupBackend& backend, Operation operation,
                     std::uint64_t since_ns) {
    RankCall& call = calls_.all.emplace_back();
    call.signature.operation = operation;
    call.group = &group;
    call.backend = &backend;
    call.made_ns = since_ns;
    return call;
  }

  ThreadWait await_transfer(Operation operation) {
    const TorchGroup* group = group_ != nullptr ? group_ : look_.default_group();
    RankCall* call = first_open_on_host([&](const RankCall& open) {
      return open.signature.operation == operation && open.caller == nullptr &&
             (group_ == nullptr || open.group == group_);
    });
    if (call == nullptr && (group == nullptr || group->backends.empty()))
      return {WaitKind::call, nullptr, history_.asleep_since_ns};
    if (call == nullptr)
      call = &add_call(*group, *std::ranges::min_element(group->backends, {}, &GroupBackend::kind), operation,
                       history_.asleep_since_ns);
    return await(*call);
  }

  // A later call of the same group lacks the same ranks as its first open one, or more.
  RankCall* awaited_on_host() const {
    const auto holds_futex = [&](Address condition) { return thread_.wait.futex - condition < sizeof(pthread_cond_t); };
    const auto has_its_work = [&](const RankCall& call) {
      return !call.is_transfer() && call.backend->conditions &&
             std::ranges::any_of(*call.backend->conditions, holds_futex);
    };
    if (thread_.wait.futex == 0) return nullptr;
    if (RankCall* call = first_open_on_host(has_its_work)) return call;
    if (group_ != nullptr)
      return first_open_on_host([&](const RankCall& call) { return !call.is_transfer() && call.group == group_; });
    if (!waits_in_backward()) return nullptr;
    return first_open_on_host(
        [](const RankCall& call) { return !call.is_transfer() && (call.in_backward || call.frames == nullptr); });
  }

  bool waits_in_backward() const {
    return is_in_backward(thread_.frames) &&
           thread_.frames.front().code->file.find("/torch/autograd/") != std::string::npos;
  }

  // Where calls are not counted, the one that has lasted stands for the first. Where they are, the latest may be one
  // that is still setting up NCCL, or a monitored barrier.
  RankCall* add_call_that_only_the_stack_shows() {
    const bool reduces = group_ == nullptr && waits_in_backward() && thread_.native_wait == NativeWait::work;
    const TorchGroup* group = reduces ? look_.default_group() : group_;
    const Operation operation = reduces                                        ? Operation::all_reduce
                                : thread_.call.function == "monitored_barrier" ? Operation::barrier
                                                                               : operation_;
    if (group == nullptr || group->backends.size() != 1 || operation == Operation::unknown ||
        trace::is_point_to_point(operation) || !has_outlasted_timeout_)
      return nullptr;
    const GroupBackend& backend = group->backends.front();
    const auto is_latest = [&](const GroupCall& call) {
      return !call.is_transfer() && call.index + 1 == backend.collectives;
    };
    if (backend.is_counted && (backend.collectives == 0 || reduces || std::ranges::any_of(backend.calls, is_latest)))
      return nullptr;
    RankCall& call = add_call(*group, backend, operation, since_ns_);
    call.index = backend.is_counted ? backend.collectives - 1 : 0;
    return &call;
  }

  // The thread's variables are about this call only if it has made no other since.
  ThreadWait await(RankCall& call) {
    const auto is_later = [&](const RankCall& other) {
      return &other != &call && other.backend == call.backend && !other.is_transfer() && other.index > call.index;
    };
    const bool is_its_own = call.frames != nullptr ? key_of_callers(*call.frames) == key_of_callers(thread_.frames) ||
                                                         (call.is_transfer() && group_ != nullptr)
                                                   : call.is_transfer() || waits_in_backward() ||
                                                         std::ranges::none_of(calls_.all, is_later);
    if (is_its_own && call.caller == nullptr) {
      call.caller = &thread_;
      call.tag = thread_.call.tag;
      if (thread_.call.peer && call.group == group_) call.signature.peer = *thread_.call.peer;
      if (call.frames == nullptr) call.frames = std::make_shared<PythonFrames>(thread_.frames);
      describe_by_frames(call);
    }
    return {WaitKind::call, &call, history_.has_moved ? std::max(since_ns_, call.made_ns) : call.made_ns};
  }

  const Look& look_;
  const ThreadLook& thread_;
  const ThreadHistory& history_;
  RankCalls& calls_;
  bool is_quiet_;
  std::uint64_t since_ns_;
  bool has_outlasted_timeout_;
  const TorchGroup* group_;
  Operation operation_;
};

// DDP launches its buckets in order, and has last launched the one before its next. So from the end, each reduction of
// the size that is due is that bucket's.
void find_buckets(const DdpModel& model, RankCalls& calls) {
  if (model.buckets.empty() || model.forwards == 0) return;
  std::uint32_t step = model.forwards - 1;
  std::size_t due = model.launched_buckets;
  for (RankCall& call : std::views::reverse(calls.all)) {
    if (call.group->native != model.group || call.signature.operation != Operation::all_reduce ||
        call.purpose != trace::Purpose::unknown)
      continue;
    const bool is_sized = call.signature.count != trace::kNoCount;
    const bool may_be_unfinished = model.has_begun_reduction || call.is_on_device || call.in_backward;
    const bool is_of_reducer = call.frames == nullptr ? may_be_unfinished : call.in_backward;
    if (!is_of_reducer || (due == 0 && step == 0)) continue;
    if (is_sized && call.signature.count != model.buckets[(due == 0 ? model.buckets.size() : due) - 1].elements)
      continue;
    if (due == 0) {
      due = model.buckets.size();
      --step;
    }
    call.purpose = trace::Purpose::bucket;
    call.model = &model;
    call.step = step;
    call.bucket = --due;
  }
}

}  // namespace

const RankCall* RankCalls::first_open_on_device() const {
  const auto found =
      std::ranges::find_if(all, [](const RankCall& call) { return call.is_on_device && !call.is_finished; });
  return found == all.end() ? nullptr : &*found;
}

RankCalls list_calls(const RankHistory& rank, std::uint64_t unix_offset_ns, std::uint64_t timeout_ns) {
  RankCalls calls;
  for (const TorchGroup& group : rank.agreed.groups) {
    for (const GroupBackend& backend : group.backends) {
      for (const GroupCall& call : backend.calls) {
        const bool is_timed = call.made_unix_time_ns > unix_offset_ns;
        const std::uint64_t made_ns =
            is_timed ? std::min(call.made_unix_time_ns - unix_offset_ns, rank.agreed.time_ns) : rank.quiet_since_ns;
        describe_by_frames(calls.all.emplace_back(RankCall{call, &group, &backend, made_ns}));
      }
    }
  }
  std::ranges::stable_sort(calls.all, {}, &RankCall::made_ns);
  for (const ThreadLook& thread : rank.agreed.threads) {
    if (const auto wait = WaitFinder(rank, thread, calls, timeout_ns).find()) calls.waits[thread.id] = *wait;
  }
  for (const DdpModel& model : rank.agreed.models) find_buckets(model, calls);
  return calls;
}

}  // namespace whyhang::attach
