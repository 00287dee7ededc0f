#include "analyzer/describe/phrases.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <map>
#include <span>
#include <tuple>

#include "analyzer/describe/framework_terms.h"

namespace whyhang {
namespace {

std::string name_peer(const Call& call) {
  if (call.signature.peer == trace::kNoPeer) return "any rank";
  const Member* peer = call.member->communicator->member_at(MemberRank{call.signature.peer});
  return peer != nullptr ? name_ranks({peer->rank}) : fmt::format("group rank {}", call.signature.peer);
}

// The function that the program called says more than what the backend made of it.
std::string_view name_operation(const Call& call) {
  if (!call.function.empty() && !trace::is_point_to_point(call.signature.operation)) return call.function;
  return call.signature.operation == trace::Operation::unknown ? "a collective" : name_of(call.signature.operation);
}

// torch.distributed.checkpoint has one helper for each phase of a save or a load.
std::string name_phase_of_checkpoint(const Call& call) {
  std::string_view whole;
  for (const CodeFrame& frame : call.stack != nullptr ? std::span(*call.stack) : std::span<const CodeFrame>()) {
    if (frame.kind != trace::FrameKind::framework) continue;
    if (frame.file.ends_with("/checkpoint/state_dict_saver.py")) whole = "dcp.save";
    if (frame.file.ends_with("/checkpoint/state_dict_loader.py")) whole = "dcp.load";
    if (whole.empty() || !frame.file.ends_with("/checkpoint/utils.py")) continue;
    if (frame.function == "reduce_scatter") return fmt::format(" for the plan of {}", whole);
    if (frame.function == "all_reduce") return fmt::format(" after the writes of {}", whole);
    if (frame.function == "all_gather") return fmt::format(" after the reads of {}", whole);
  }
  return whole.empty() ? "" : fmt::format(" in {}", whole);
}

std::string name_purpose(const Call& call) {
  if (call.replayed && call.channel == nullptr) return " in a CUDA graph";
  const std::list<Replica>& replicas = call.member->process->replicas;
  const std::string_view wrapper = replicas.empty() ? "DDP" : terms_of(replicas.front()).wrapper;
  switch (call.purpose) {
    case trace::Purpose::bucket: return fmt::format(" of bucket {}", call.bucket);
    case trace::Purpose::used_parameter_map: return fmt::format(" of {}'s map of used parameters", wrapper);
    case trace::Purpose::bucket_rebuild: return " of DDP's new bucket order";
    case trace::Purpose::buffers: return " of DDP's buffers";
    case trace::Purpose::model_check: return " of DDP's check of the models";
    case trace::Purpose::initial_state: return fmt::format(" of {}'s initial state", wrapper);
    case trace::Purpose::unshard:
      return fmt::format(" of the parameters of {}", call.module == nullptr ? "an FSDP module" : *call.module);
    case trace::Purpose::reduce_shards:
      return fmt::format(" of the gradients of {}", call.module == nullptr ? "an FSDP module" : *call.module);
    case trace::Purpose::zero_parameters: return " of ZeRO's parameters";
    case trace::Purpose::zero_gradients: return " of ZeRO's gradients";
    case trace::Purpose::megatron_parameters: return " of Megatron-Core's parameters";
    case trace::Purpose::megatron_gradients: return " of Megatron-Core's gradients";
    default: break;
  }
  if (const std::string phase = name_phase_of_checkpoint(call); !phase.empty()) return phase;
  if (call.module != nullptr && call.channel == nullptr && !call.in_backward)
    return fmt::format(" in {}", *call.module);
  if (call.in_backward && call.channel == nullptr) return " in backward";
  if (!trace::is_point_to_point(call.signature.operation)) return "";
  return (call.signature.operation == trace::Operation::send ? " to " : " from ") + name_peer(call);
}

std::string describe_death(const trace::Termination& termination) {
  if (termination.sent_by_parent == trace::kSentByWhyhang) return "ended by whyhang";
  if (termination.signal == 0) return "killed or crashed";
  return fmt::format("ended by {}{}", name_signal(termination.signal),
                     termination.sent_by_parent != 0  ? " from the launcher"
                     : termination.out_of_memory != 0 ? " as the kernel ran out of memory"
                                                      : "");
}

}  // namespace

std::string name_signal(int signal) {
  constexpr std::array<std::string_view, 16> kNames{"",        "SIGHUP",  "SIGINT",  "SIGQUIT", "SIGILL",  "SIGTRAP",
                                                    "SIGABRT", "SIGBUS",  "SIGFPE",  "SIGKILL", "SIGUSR1", "SIGSEGV",
                                                    "SIGUSR2", "SIGPIPE", "SIGALRM", "SIGTERM"};
  return signal < std::ssize(kNames) ? std::string(kNames[signal]) : fmt::format("signal {}", signal);
}

std::string name_devices(const std::vector<const Member*>& members) {
  Ranks numbers;
  for (const Member* member : members)
    numbers.insert(GlobalRank{member->device.value_or(static_cast<int>(member->place))});
  return fmt::format("{} {}", agree(numbers, "device", "devices"), ranges_of(numbers));
}

std::string name_place(trace::PipelinePlace place) {
  return fmt::format("stage {}, {} of microbatch {}", place.stage,
                     place.pass == trace::Pass::forward ? "forward" : "backward", place.microbatch);
}

std::string name_site(const Site& site) {
  return site.line == 0 ? std::string(base_name(site.file)) : fmt::format("{}:{}", base_name(site.file), site.line);
}

std::string name_call(const Participant& participant) {
  if (participant.call != nullptr)
    return fmt::format("{}{}", name_operation(*participant.call), name_purpose(*participant.call));
  const trace::WaitKind wait = participant.wait == nullptr ? trace::WaitKind::call : participant.wait->kind;
  if (wait == trace::WaitKind::device) return "a wait for the GPU";
  if (wait == trace::WaitKind::enqueue && participant.member == nullptr)
    return "NCCL's set-up for a group or a transfer";
  if (wait == trace::WaitKind::finalize) return "ncclCommFinalize";
  if (wait == trace::WaitKind::destroy) return "ncclCommDestroy";
  if (wait == trace::WaitKind::abort) return "ncclCommAbort";
  if (wait == trace::WaitKind::revoke) return "ncclCommRevoke";
  if (wait == trace::WaitKind::creation) {
    const Creation* creation = participant.wait->creation;
    if (creation != nullptr && creation->is_built_by_hand()) return "the constructor of a Gloo group";
    if (creation == nullptr || creation->function.empty()) return "the creation of a communicator";
    const bool is_lazy = creation->kind != trace::CreationKind::group && !creation->function.starts_with("nccl") &&
                         !creation->function.starts_with("oneccl") && !creation->function.ends_with("_group");
    if (!is_lazy) return std::string(creation->function);
    return fmt::format("{}'s set-up for the first {}", creation->backend == trace::Backend::oneccl ? "oneCCL" : "NCCL",
                       creation->function);
  }
  if (wait == trace::WaitKind::buckets) return "the reduction of DDP's buckets";
  if (participant.process->is_attached()) return "a call that is not seen from outside";
  return participant.member == nullptr ? "a call that whyhang does not match" : "a call that is too old for the trace";
}

std::string name_group_of(const Participant& participant) {
  if (participant.member == nullptr) return "";
  const Communicator& communicator = *participant.member->communicator;
  const Creation* creation = participant.wait == nullptr ? nullptr : participant.wait->creation;
  if (!communicator.is_forming || (creation != nullptr && creation->kind == trace::CreationKind::host_barrier))
    return " in " + communicator.name;
  return creation != nullptr && creation->group == nullptr ? "" : " for " + communicator.name;
}

std::string name_call_and_group(const Participant& participant) {
  const bool has_backend = participant.member != nullptr && !participant.member->communicator->is_forming;
  return name_call(participant) + name_group_of(participant) +
         (has_backend ? fmt::format(" ({})", participant.member->communicator->backend_name()) : "");
}

// A collective says more than a transfer, and a call that has only just been made says little.
Participants callers_of_main_call(const Participants& callers) {
  std::map<std::tuple<const Communicator*, const Channel*, const Site*>, Participants> by_call;
  for (const Participant& participant : callers) {
    by_call[{participant.member == nullptr ? nullptr : participant.member->communicator,
             participant.is_in_a_transfer() ? participant.call->channel : nullptr, participant.site()}]
        .push_back(participant);
  }
  const Seconds longest = longest_wait(callers);
  const auto weight = [&](const auto& entry) {
    const Participants& alike = entry.second;
    const Participant& first = alike.front();
    return std::tuple(longest_wait(alike) >= longest / 2, first.call != nullptr && !first.is_in_a_transfer(),
                      alike.size(), -static_cast<std::int64_t>(first.rank()));
  };
  return std::ranges::max_element(by_call, {}, weight)->second;
}

std::string name_missed_call(const Participants& callers) {
  const Participant& first = callers.front();
  const std::string who = name_ranks(ranks_of(callers));
  if (!first.is_in_a_transfer()) return fmt::format("{}, which {} called", name_call_and_group(first), who);
  const bool is_send = first.call->signature.operation == trace::Operation::send;
  return fmt::format("the {} for a {} that {} called{}", is_send ? "recv" : "send", is_send ? "send" : "recv", who,
                     name_group_of(first));
}

std::string describe_waiters(const Participants& waiters) {
  if (waiters.empty()) return {};
  const Participant& longest = *std::ranges::max_element(waiters, {}, &Participant::waited);
  Ranks alike;
  for (const Participant& participant : waiters) {
    if (participant.site() == longest.site()) alike.insert(participant.rank());
  }
  return fmt::format("{} waited {:.0f} s in {}", name_ranks(alike), longest.waited(), name_call(longest));
}

std::string spell_tensor(const trace::Signature& signature) {
  return fmt::format("{}[{}]", signature.type == trace::DataType::boolean ? "bool" : name_of(signature.type),
                     signature.count);
}

std::string spell_call(const Participant& participant) {
  const Call* call = participant.call;
  if (call == nullptr || call->function == "barrier" || call->signature.count == trace::kNoCount)
    return name_call(participant);
  const trace::Signature& signature = call->signature;
  std::string arguments = spell_tensor(signature);
  if (call->shape != nullptr) arguments = arguments.substr(0, arguments.find('[')).append(*call->shape);
  if (signature.reduction != trace::Reduction::unknown) arguments += fmt::format(", {}", name_of(signature.reduction));
  if (signature.peer != trace::kNoPeer && call->channel == nullptr) arguments += ", root " + name_peer(*call);
  return fmt::format("{}({}){}", name_operation(*call), arguments, name_purpose(*call));
}

std::string describe_life(const Ranks& ranks, const Process& process) {
  const std::string who = name_ranks(ranks);
  switch (process.life) {
    case Life::running: return fmt::format("{} {} running", who, agree(ranks, "is", "are"));
    case Life::stopped: return fmt::format("{} {} stopped", who, agree(ranks, "is", "are"));
    case Life::exited: return fmt::format("{} exited with status {}", who, process.exit_status);
    case Life::dead:
      if (process.is_attached()) return fmt::format("{} {} gone", who, agree(ranks, "is", "are"));
      return fmt::format("{} {} {}", who, agree(ranks, "was", "were"), describe_death(process.termination));
    case Life::unrecorded: return fmt::format("recording stopped early on {}; the job's stderr says why", who);
    case Life::reported: return fmt::format("{} had no unfinished call when last heard from", who);
    case Life::silent: return fmt::format("{} left no dump or log: killed, frozen, or the file was not collected", who);
    case Life::no_news: break;
  }
  return fmt::format("there is no news from {}{}", who, ranks.size() == 1 ? " on " + process.host : "");
}

}  // namespace whyhang
