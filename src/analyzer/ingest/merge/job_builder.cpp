// No source says where a CPU thread waits, or which stream waits for which. So a rank stands at its oldest unfinished
// call, and later ones are queued behind that, unless something shows that they are not.
#include "analyzer/ingest/merge/job_builder.h"

#include <algorithm>
#include <ranges>
#include <unordered_map>

#include "analyzer/ingest/merge/reconcile.h"

namespace whyhang {
namespace {

using trace::Progress;

// Enough to show what a rank usually calls.
constexpr std::ptrdiff_t kCallsKeptBeforeTrouble = 256;
constexpr std::size_t kMaxWaitsOfRank = 32;

const Site* keep_stack(Job& job, const SeenStack& stack) {
  const Site* site = nullptr;
  for (const SeenFrame& frame : std::views::reverse(stack.frames))
    site = job.keep(Site{job.keep(frame.file), job.keep(frame.function), frame.line, site});
  return site;
}

const SeenCall* oldest_pending(const Observation& observation) {
  const auto found = std::ranges::find(observation.calls, Progress::pending, &SeenCall::progress);
  return found == observation.calls.end() ? nullptr : &*found;
}

// PyTorch writes when the first timeout expires.
Seconds length_of_the_hang(const Account& account) {
  std::uint32_t shortest = 0;
  for (const Observation& observation : account.observations) {
    for (const SeenCall& call : observation.calls) {
      if (call.progress == Progress::pending && call.timeout_ms != 0 && (shortest == 0 || call.timeout_ms < shortest))
        shortest = call.timeout_ms;
    }
  }
  return shortest / 1e3;
}

class JobBuilder {
 public:
  JobBuilder(const Account& account, const BuildOptions& options)
      : account_(account), options_(options), waited_(length_of_the_hang(account)) {
    job_.world_size = account.world_size;
    job_.notices = account.notices;
    for (const SeenFault& reported_fault : account.reported_faults) add_reported_fault(reported_fault);
    for (const Observation& observation : account.observations) {
      if (options.suspects != nullptr && options.suspects->contains(observation.rank)) continue;
      if (observation.source == Source::torch_log && observation.groups.empty() && observation.reported_faults.empty())
        continue;
      add_process(observation.rank, Life::reported, observation.host, observation.pid).observation = &observation;
    }
    for (const GlobalRank rank : options.suspects != nullptr ? *options.suspects : Ranks{})
      add_process(rank, Life::silent, "", 0);
  }

  void add_group(const JointGroup& group) {
    WHYHANG_ASSERT(std::ranges::is_sorted(group.seen_members, {}, &SeenMember::place));
    WHYHANG_ASSERT(group.seen_members.back().place < MemberRank{group.size});
    Communicator& communicator = add_communicator(group.backend, group.name, group.size);
    std::optional<std::uint64_t> presumed;
    for (std::int32_t index = 0; index < group.size; ++index) {
      const MemberRank place{index};
      const SeenMember* seen_member = group.seen_member_at(place);
      RankState* state = state_of(group.rank_at(place));
      const bool has_count = seen_member != nullptr && seen_member->issued;
      if (state == nullptr || (!has_count && !counts_as_absent(*state))) continue;
      Member& member = add_member(*state, communicator, place);
      if (!has_count && !presumed) presumed = presumed_count(group);
      member.position = position_at(has_count ? *seen_member->issued : *presumed);
      if (seen_member == nullptr || seen_member->seen == nullptr) continue;
      member.state = seen_member->seen->state;
      member.error = seen_member->seen->error;
      state->member_of_group[seen_member->seen - seen_member->observation->groups.data()] = &member;
      if (const SeenCall* odd = group.disagreement ? seen_member->collective_at(*group.disagreement) : nullptr)
        state->first_trouble = state->first_trouble == nullptr ? odd : std::min(state->first_trouble, odd);
    }
    add_pairs(group);
  }

  Job finish(const std::vector<JointGroup>& groups) {
    auto overtaken = find_overtaken_calls(groups);
    // With nobody else waiting, such ranks were only the first to write.
    const bool others_wait = std::ranges::any_of(account_.observations, [&](const Observation& observation) {
      return !overtaken.contains(&observation) && oldest_pending(observation) != nullptr;
    });
    for (auto& [rank, state] : ranks_) {
      if (state.observation == nullptr) continue;
      const bool is_overtaken = overtaken.contains(state.observation);
      const bool has_waits = !options_.without_waits && (!is_overtaken || others_wait);
      add_calls(state, has_waits);
    }
    for (auto& [rank, state] : ranks_) {
      const auto found = overtaken.find(state.observation);
      add_waits(state, found == overtaken.end() ? nullptr : found->second);
    }
    return std::move(job_);
  }

 private:
  struct Open {
    Call* call;
    Member* member;
    const SeenCall* seen;
    std::uint64_t launch;
  };
  struct RankState {
    Process* process = nullptr;
    const Observation* observation = nullptr;
    std::unordered_map<std::size_t, Member*> member_of_group;
    std::map<std::tuple<std::size_t, std::int32_t, trace::Operation>, std::pair<Member*, Channel*>> channels;
    const SeenCall* first_trouble = nullptr;
    std::vector<Open> open;
  };

  static trace::Position position_at(std::uint64_t index) { return {index << trace::Position::kDigestBits}; }

  void add_reported_fault(const SeenFault& seen) {
    job_.reported_faults.emplace_back(seen.reported_fault).site = keep_stack(job_, seen.stack);
  }

  Communicator& add_communicator(const BackendName& backend, const std::string& name, std::int32_t size) {
    return job_.communicators.emplace_back(
        Communicator{.backend = backend.known, .name = name, .size = size, .other_backend = backend.name});
  }

  RankState& add_process(GlobalRank rank, Life life, const std::string& host, std::uint32_t pid) {
    RankState& state = ranks_[rank];
    state.process = &job_.processes.emplace_back(Process{.rank = rank, .host = host, .pid = pid, .life = life});
    return state;
  }

  RankState* state_of(std::optional<GlobalRank> rank) {
    const auto found = rank ? ranks_.find(*rank) : ranks_.end();
    return found == ranks_.end() ? nullptr : &found->second;
  }

  // A dump would show an unfinished call. A log shows one only once its timeout has expired.
  bool counts_as_absent(const RankState& state) const {
    WHYHANG_ASSERT(state.observation != nullptr || options_.suspects != nullptr);
    if (state.observation != nullptr && state.observation->may_wait_unseen) return false;
    return options_.suspects != nullptr || state.observation->source != Source::torch_log;
  }

  static Member& add_member(RankState& state, Communicator& communicator, MemberRank place) {
    Member& member = state.process->members.emplace_back(Member{.process = state.process,
                                                                .communicator = &communicator,
                                                                .place = place,
                                                                .rank = state.process->rank,
                                                                .state = trace::CommunicatorState::open});
    communicator.members.push_back(&member);
    return member;
  }

  // PyTorch gives each pair of ranks a communicator of its own for transfers, so pairs do not hold each other up.
  void add_pairs(const JointGroup& group) {
    std::map<std::pair<MemberRank, MemberRank>, std::array<Member*, 2>> pairs;
    for (const auto& [ends, link] : find_links(group)) {
      const auto [low, high] = std::minmax(ends.first, ends.second);
      const auto [pair, is_new] = pairs.try_emplace({low, high});
      if (is_new) {
        Communicator& communicator = add_communicator(group.backend, group.name, group.size);
        for (const int side : {0, 1}) {
          RankState* state = state_of(group.rank_at(side == 0 ? low : high));
          const bool is_known = state != nullptr && counts_as_absent(*state);
          pair->second[side] = side == 1 && low == high ? pair->second[0]
                               : is_known               ? &add_member(*state, communicator, side == 0 ? low : high)
                                                        : nullptr;
        }
      }
      const auto add_channel = [&](MemberRank own, MemberRank peer, trace::Operation operation) {
        Member* member = pair->second[own == low ? 0 : 1];
        if (member == nullptr) return;
        const auto& calls = operation == trace::Operation::send ? link.sends : link.receives;
        const std::uint64_t posted =
            calls.empty() ? std::max(link.sends.size(), link.receives.size()) : calls.back()->index + 1;
        Channel& channel =
            member->channels.emplace_back(Channel{.operation = operation, .peer = peer, .posted = posted});
        if (!calls.empty())
          ranks_[member->rank].channels[{calls.front()->group, calls.front()->signature.peer, operation}] = {member,
                                                                                                             &channel};
      };
      add_channel(ends.first, ends.second, trace::Operation::send);
      add_channel(ends.second, ends.first, trace::Operation::recv);
    }
  }

  // An unfinished call whose counterparts cannot be told still shows that its rank waits, for a peer that is unknown.
  Member& add_lone_member(RankState& state, const SeenGroup& group) {
    Communicator& communicator = add_communicator(group.backend, "a group of unknown members", 2);
    Member& member = add_member(state, communicator, MemberRank{0});
    member.position = position_at(1);
    return member;
  }

  void add_calls(RankState& state, bool has_waits) {
    const Observation& observation = *state.observation;
    const SeenCall* const end = observation.calls.data() + observation.calls.size();
    const SeenCall* first = end;
    for (const SeenCall* trouble : {state.first_trouble, oldest_pending(observation)}) {
      if (trouble != nullptr) first = std::min(first, trouble);
    }
    first -= std::min(kCallsKeptBeforeTrouble, first - observation.calls.data());

    std::vector<const Site*> sites;
    sites.reserve(observation.stacks.size());
    for (const SeenStack& stack : observation.stacks) sites.push_back(keep_stack(job_, stack));
    state.process->calls.reserve(end - first);  // so that the pointers below stay valid
    std::uint64_t launch = 0;
    for (const SeenCall& seen : std::span(first, end)) {
      WHYHANG_ASSERT(seen.progress == Progress::finished || seen.progress == Progress::pending);
      WHYHANG_ASSERT(seen.stack == SeenCall::kNoStack || seen.stack < sites.size());
      launch += seen.joins_previous ? 0 : 1;
      const bool is_open = has_waits && seen.progress == Progress::pending;
      const SeenGroup& group = observation.groups[seen.group];
      auto [member, channel] = seen.is_transfer()
                                   ? state.channels[{seen.group, seen.signature.peer, seen.signature.operation}]
                                   : std::pair<Member*, Channel*>(state.member_of_group[seen.group], nullptr);
      const bool is_lone = seen.is_unmatched || member == nullptr;
      if (is_lone && (!is_open || state.open.size() > kMaxWaitsOfRank)) continue;
      if (is_lone) std::tie(member, channel) = std::pair(&add_lone_member(state, group), nullptr);

      const bool is_on_device = group.backend.runs_on_device;
      Call& call = state.process->calls.emplace_back(
          Call{.member = member,
               .channel = channel,
               .position = position_at(is_lone ? 0 : seen.index),
               .order = static_cast<std::uint64_t>(&seen - observation.calls.data()) + 1,
               .signature = seen.signature,
               .age = waited_,
               .progress = !is_open       ? Progress::finished
                           : is_on_device ? Progress::unknown
                                          : Progress::pending});
      if (seen.stack != SeenCall::kNoStack) {
        call.site = sites[seen.stack];
        call.function = job_.keep(observation.stacks[seen.stack].function);
      }
      if (is_lone && seen.is_transfer()) {
        call.function = name_of(seen.signature.operation);
        call.signature = {};
      }
      (channel != nullptr ? channel->history : member->collectives).calls.push_back(&call);
      if (is_open) state.open.push_back({&call, member, &seen, launch});
    }
  }

  static bool lacks_a_member(const Call& call) {
    return call.channel == nullptr &&
           std::ranges::any_of(call.member->communicator->members,
                               [&](const Member* member) { return member->issued() <= call.index(); });
  }

  void add_wait(Process& process, const Wait& wait) const {
    if (process.threads.size() == kMaxWaitsOfRank) return;
    process.threads.push_back({.slot = static_cast<std::uint8_t>(process.threads.size()),
                               .alive = true,
                               .only_python_thread = true,
                               .wait = wait});
    process.threads.back().wait->duration = waited_;
  }

  void add_waits(RankState& state, const SeenCall* overtaken) const {
    Process& process = *state.process;
    const auto stalled = std::ranges::find(state.open, overtaken, &Open::seen);
    Predecessors ahead;
    if (stalled != state.open.end()) ahead.push_back(stalled->member);
    std::optional<std::uint64_t> blocking_launch;
    bool only_transfers_block = true;
    std::unordered_map<const Member*, const Open*> firsts;
    for (const Open& open : state.open) {
      const Open* first = firsts.try_emplace(open.member, &open).first->second;
      const bool is_on_device = open.call->progress == Progress::unknown;
      if (first != &open && (!is_on_device || first->launch != open.launch)) continue;

      // A receive may be posted early, so a collective behind it that lacks a member is a wait of its own.
      const bool may_run = !blocking_launch || *blocking_launch == open.launch || open.seen->was_passed ||
                           (only_transfers_block && lacks_a_member(*open.call));
      const bool runs =
          !is_on_device || (stalled == state.open.end() && (knows_starts_ ? open.seen->has_started : may_run));
      if (runs) {
        add_wait(process, {.kind = trace::WaitKind::call,
                           .member = open.member,
                           .channel = open.call->channel,
                           .index = open.call->index(),
                           .site = open.call->site});
      }
      if (!is_on_device) continue;
      process.device_is_followed = true;
      open.call->stage = runs ? Stage::running : Stage::queued;
      Head& head = open.member->head;
      head.calls.push_back(open.call);
      head.duration = waited_;
      head.overtaken = open.seen == overtaken;
      if (!runs && !head.overtaken && first == &open) head.behind = ahead;
      if (first == &open && stalled == state.open.end() && (runs || ahead.empty())) ahead.push_back(open.member);
      if (runs && !open.seen->was_passed) {
        blocking_launch = blocking_launch.value_or(open.launch);
        only_transfers_block = only_transfers_block && open.call->channel != nullptr;
      }
    }
    if (process.threads.empty() && !ahead.empty())
      add_wait(process,
               {.kind = trace::WaitKind::device, .site = ahead.front()->head.calls.front()->site, .behind = ahead});
  }

  const Account& account_;
  const BuildOptions& options_;
  Seconds waited_;
  bool knows_starts_ = std::ranges::any_of(account_.observations, &Observation::knows_starts);
  Job job_;
  std::map<GlobalRank, RankState> ranks_;
};

}  // namespace

Job build_job(const Account& account, const std::vector<JointGroup>& groups, const BuildOptions& options) {
  JobBuilder builder(account, options);
  for (const JointGroup& group : groups) builder.add_group(group);
  return builder.finish(groups);
}

}  // namespace whyhang
