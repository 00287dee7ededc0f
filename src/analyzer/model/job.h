// Everything that is known about one attempt of one job, whatever the source. Parts point at each other, so they live
// in containers that never move them.
#pragma once

#include <algorithm>
#include <cstdint>
#include <deque>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <tuple>
#include <unordered_map>
#include <vector>

#include "analyzer/model/backend.h"
#include "analyzer/model/creation.h"
#include "analyzer/model/host.h"
#include "analyzer/model/kernel.h"
#include "analyzer/model/machine_event.h"
#include "analyzer/model/ranks.h"
#include "analyzer/model/replica.h"
#include "analyzer/model/reported_fault.h"
#include "analyzer/model/site.h"
#include "trace/device_entries.h"
#include "trace/entries.h"
#include "trace/training_entries.h"

namespace whyhang {

struct Channel;
struct Communicator;

// Durations are on the process's own clock, up to its last heartbeat, without the time that it was stopped.
using Seconds = double;

// Of ncclResult_t.
inline constexpr std::uint8_t kInvalidUsage = 5;
inline constexpr std::uint8_t kRemoteError = 6;

// Where the device is in relation to an NCCL call that it has not passed.
enum class Stage : std::uint8_t { unknown, queued, running };

// The members whose unfinished launches come first on the device.
using Predecessors = std::vector<const Member*>;

// A wide job has millions, so the small fields stand together.
struct Call {
  const Member* member = nullptr;
  const Channel* channel = nullptr;  // of a send or recv
  trace::Position position;          // in the communicator or channel
  std::uint64_t order = 0;           // in the process, from one
  trace::Signature signature;
  Seconds age = 0;
  Seconds time = 0;  // since its process began; known from traces alone
  const Site* site = nullptr;
  std::string_view function;  // of torch.distributed
  const Replica* replica = nullptr;
  const std::string_view* module = nullptr;  // for which FSDP made it, or else in whose forward it was made
  const CodeStack* stack = nullptr;
  const ShardedUnit* unit = nullptr;
  const ParameterIndices* missing = nullptr;  // by their places in that unit: those that its reduction leaves out
  const std::string_view* shape = nullptr;
  std::uint32_t step = 0;
  std::uint32_t bucket = 0;
  std::int32_t tag = 0;
  std::int32_t partner = trace::kNoPeer;  // as `attach` has read it: a member with which it has exchanged data
  trace::PipelinePlace place{};
  trace::Progress progress{};
  std::uint8_t thread = 0;
  trace::Purpose purpose{};
  Stage stage{};          // known for the calls of a member's head
  bool replayed = false;  // by the launch of a CUDA graph
  bool in_backward = false;
  bool in_handler = false;  // of a Python exception
  bool grouped = false;     // by ncclGroupStart
  bool follows_in_batch = false;
  bool is_contended = false;   // see trace::kContendedRecord
  bool in_background = false;  // by another thread than a main one that communicates too
  bool was_given_up = false;   // it never finished, and its process has gone on without it
  bool has_step = false;

  bool is_of_fsdp() const { return trace::is_of_fsdp(purpose); }
  // Of its step, for a transfer between the stages of a pipeline. Otherwise zero.
  std::uint32_t microbatches() const { return channel != nullptr && place.pass != trace::Pass::none ? bucket : 0; }
  std::uint64_t index() const { return position.calls(); }
  bool is_lasting_failure() const { return progress == trace::Progress::failed && !was_given_up; }
};

// The calls that history still holds, by index. Earlier ones have scrolled away, and any may be lost to a tear.
struct CallHistory {
  std::vector<const Call*> calls;

  const Call* at(std::uint64_t index) const {
    const auto found = std::ranges::lower_bound(calls, index, {}, &Call::index);
    return found != calls.end() && (*found)->index() == index ? *found : nullptr;
  }
};

// What is known of the counterparts of a channel's transfers.
enum class Pairing : std::uint8_t {
  by_index,  // in the peer's channel of the same tag
  unknown,
  unmet,  // none that is unfinished has one
};

struct Channel {
  trace::Operation operation{};
  std::optional<MemberRank> peer;  // none: any source
  std::int32_t tag = 0;
  std::uint64_t posted = 0;
  std::uint64_t finished = 0;
  CallHistory history;
  std::optional<std::uint32_t> shared_digest;  // of one that counts many tags together
  Pairing pairing{};
  std::optional<trace::Position> sizes;  // the count and digest of all its calls, if the trace has them
  bool has_lost_count = false;

  bool has_wildcard() const { return operation == trace::Operation::recv && (!peer || tag == trace::kAnyTag); }
};

class Channels {
 public:
  Channel& emplace_back(Channel channel) {
    constexpr std::size_t kLongestSearch = 8;
    Channel& added = all_.emplace_back(std::move(channel));
    if (all_.size() > kLongestSearch && !index_) {
      index_ = std::make_unique<std::map<Key, const Channel*>>();
      for (const Channel& earlier : all_) add_to_index(earlier);
    } else if (index_) {
      add_to_index(added);
    }
    return added;
  }
  const Channel* find(trace::Operation operation, std::optional<MemberRank> peer, std::int32_t tag) const {
    const Key key{operation, peer, tag};
    if (index_) return index_->contains(key) ? index_->at(key) : nullptr;
    const auto found = std::ranges::find_if(
        all_, [&](const Channel& channel) { return !channel.shared_digest && key_of(channel) == key; });
    return found == all_.end() ? nullptr : &*found;
  }

  auto begin() { return all_.begin(); }
  auto end() { return all_.end(); }
  auto begin() const { return all_.begin(); }
  auto end() const { return all_.end(); }

 private:
  using Key = std::tuple<trace::Operation, std::optional<MemberRank>, std::int32_t>;

  static Key key_of(const Channel& channel) { return {channel.operation, channel.peer, channel.tag}; }
  void add_to_index(const Channel& channel) {
    if (!channel.shared_digest) index_->try_emplace(key_of(channel), &channel);
  }

  std::list<Channel> all_;
  std::unique_ptr<std::map<Key, const Channel*>> index_;  // once there are many
};

// A communicator runs its launches in order, so the first that the device has not passed holds up all the others.
struct Head {
  std::vector<const Call*> calls;  // none if the device has passed them all, or is not followed
  Predecessors behind;             // of those that are queued
  Seconds duration = 0;
  bool lasting = false;
  bool overtaken = false;  // its peers have finished the call, so this device failed in it or stopped reporting
};

// What an all_to_all over Gloo sends to each peer and expects of it, by peer. One without a peer stands for all.
struct Splits {
  std::vector<trace::Signature> sent;
  std::vector<trace::Signature> received;
};

// A CUDA graph that has captured a communicator and still exists.
struct LiveGraph {
  const Site* capture = nullptr;
  const Site* first_call = nullptr;
};

struct Member {
  const Process* process = nullptr;
  const Communicator* communicator = nullptr;
  MemberRank place{};
  GlobalRank rank{};
  trace::CommunicatorState state{};
  std::uint64_t users = 0;  // a bit for each thread slot
  trace::Position position;
  CallHistory collectives;
  Channels channels;
  Head head;
  std::uint8_t error = 0;  // ncclResult_t
  std::optional<int> device;
  trace::Waiting waiting{};
  std::vector<trace::Waiting> earlier_waiting;  // at each of its process's `earlier_times`
  const ProcessGroup* group = nullptr;          // known from traces alone
  std::map<std::uint64_t, Splits> splits;       // by the collective's index
  std::uint32_t split_balance = 0;              // see trace::CommunicatorEntry
  bool has_failed_call = false;                 // however long ago
  std::optional<LiveGraph> live_graph;          // known from the start of its teardown on
  const CodeStack* closing_stack = nullptr;
  bool has_unrecorded_waits = false;  // its kernels can wait for the other members outside any call

  std::uint64_t issued() const { return position.calls(); }
  bool is_used_by(std::uint8_t slot) const { return slot < 64 && ((users >> slot) & 1U) != 0; }
};

struct Communicator {
  trace::Backend backend{};
  std::string name;  // "the default group", "group dense"
  std::int32_t size = 0;
  std::vector<const Member*> members;  // those with a trace, by place
  // One that is still being formed has a single call, which is to join it. Its members are all who must.
  bool is_forming = false;
  std::string other_backend;  // the name of one that has no traits of its own

  const BackendTraits& traits() const { return traits_of(backend); }
  std::string_view backend_name() const { return other_backend.empty() ? name_of(backend) : other_backend; }
  bool has_all_members() const { return std::ssize(members) == size; }
  const Member* member_at(MemberRank place) const {
    const auto found = std::ranges::lower_bound(members, place, {}, &Member::place);
    return found != members.end() && (*found)->place == place ? *found : nullptr;
  }
};

struct Wait {
  trace::WaitKind kind{};
  const Member* member = nullptr;
  const Channel* channel = nullptr;
  std::uint64_t index = 0;
  const Replica* replica = nullptr;
  const Site* site = nullptr;
  Seconds duration = 0;
  bool has_timeout = false;
  bool lasting = false;  // two reads showed it with a live heartbeat, or the process ended in it
  bool failed = false;
  Predecessors behind;
  const Creation* creation = nullptr;
  bool may_be_caught = false;      // see trace::Wait
  bool in_background = false;      // as for a Call; it has lasted only while the main thread may have needed it
  std::vector<const Call*> calls;  // if it is for several
  bool needs_any = false;          // of those
};

struct Thread {
  std::uint8_t slot = 0;
  bool alive = false;
  bool only_python_thread = false;
  std::optional<Wait> wait;  // for a process that has ended, the wait that it died in or that first failed
  std::string_view name;
  std::uint32_t id = 0;
  std::optional<Stack> stack;
  bool is_polling = false;  // for a message, perhaps between pieces of work
};

// One end of a network connection of NCCL's: see trace::ConnectionEntry.
struct ConnectionEnd {
  trace::ConnectionEntry counts;
  Seconds idle_for = 0;
};

enum class Life : std::uint8_t {
  no_news,
  running,
  stopped,
  exited,
  dead,        // gone without an exit of its own
  unrecorded,  // the library gave up, so only its history counts
  reported,    // known from a dump or a log that was written at a hang; durations are timeouts, or zero if unknown
  silent,      // named in its peers' dumps or logs, and left none itself
};

// The waits of two ranks are compared over periods between ticks, at which no snapshot was older than this.
inline constexpr Seconds kOldestSnapshotAtATick = 20;

struct Process {
  GlobalRank rank{};
  std::string host;
  std::uint32_t pid = 0;
  Life life{};
  int exit_status = 0;
  std::vector<Thread> threads;
  std::vector<Call> calls;  // in order
  std::list<Member> members;
  std::list<Replica> replicas;
  std::list<Replica> other_wrappers;  // of FSDP, DeepSpeed and Megatron-Core
  std::list<ShardedUnit> units;
  trace::TrainingEntry training{};
  bool device_is_followed = false;
  bool kernels_are_followed = false;
  std::unique_ptr<const KernelLaunch> oldest_unfinished_kernel;
  std::vector<KernelLaunch> distinct_launches;  // under --barriers
  bool wants_barriers_checked = false;
  std::vector<ConnectionEnd> connections;  // under --nccl-profiler
  std::string_view trace_folder;           // from which the code of its kernels is named
  trace::Termination termination{};
  Seconds unheard_for = 0;              // without news: by how much its snapshot is older than the job's newest file
  Seconds news_period = 10;             // how often its host writes at the least, if it is alive
  std::optional<Seconds> outdated_for;  // if it has made calls since its snapshot: for how long it had gone on
  std::uint64_t state_digest = 0;       // see trace::DirectoryEntry; zero unless its snapshot is up to date
  bool is_summary = false;              // of its calls only the latest and the first unfinished ones are known
  std::vector<Exception> exceptions;
  std::vector<HandledSignal> signals;
  std::vector<Stack> other_threads;  // of those that do not communicate
  std::vector<Stack> children;
  Activity activity;
  std::list<ProcessGroup> groups;
  std::list<Creation> creations;
  std::vector<Wrapping> wrappings;
  std::uint32_t parent_pid = 0;
  std::uint32_t arguments_digest = 0;
  std::uint32_t ancestor_pid = 0;        // see trace::Header
  std::optional<std::int32_t> own_rank;  // in its default group, where the job has several and it is another number
  bool is_candidate = false;             // only its environment gives it its rank, so another process may yet take that
  bool is_exiting = false;               // it has called exit, and still holds its connections
  Seconds still_for = 0;                 // the time in which its main thread has made no call and stayed at one line
  // Of its start: the time since 1970, and the host's CLOCK_MONOTONIC. Zero where no trace tells.
  Seconds started = 0;
  Seconds started_on_host = 0;
  Seconds heard_until = 0;  // since its start
  std::vector<SampledLine> sampled_lines;
  std::vector<Seconds> earlier_times;     // of its last call at some earlier reads, from the latest back
  std::optional<Seconds> attach_timeout;  // if it was read from outside: see trace::AttachmentEntry

  bool is_attached() const { return attach_timeout.has_value(); }
  bool has_ended() const { return life == Life::exited || life == Life::dead; }
  bool has_fallen_silent() const {
    constexpr Seconds kShortestSilence = 15;
    constexpr Seconds kLongestDelayOfNews = 5;
    return life == Life::no_news && unheard_for > std::max(kShortestSilence, news_period + kLongestDelayOfNews);
  }
  // The time since its last call.
  Seconds quiet_for() const {
    Seconds quiet = calls.empty() ? 0 : calls.back().age;
    for (const Thread& thread : threads) quiet = std::max(quiet, thread.stack ? thread.stack->quiet_for : 0);
    return quiet;
  }
  bool has_unrecorded_waits() const { return std::ranges::any_of(members, &Member::has_unrecorded_waits); }
  bool ended_well() const { return life == Life::exited && exit_status == 0; }
};

struct HashOfRange {
  std::size_t operator()(const trace::RangeEntry& range) const {
    return trace::Hash().add(range.first).add(range.step).add(range.count).value();
  }
};

struct Job {
  Job() = default;
  Job(Job&&) noexcept = default;
  Job& operator=(Job&&) noexcept = default;

  std::uint32_t attempt = 0;
  bool has_restarts_left = false;
  std::int32_t world_size = 0;
  std::uint64_t started_unix_time_ns = 0;
  std::string root_folder;  // under which its files are, if it runs in a container
  std::deque<Process> processes;
  std::deque<Communicator> communicators;
  std::vector<ReportedFault> reported_faults;
  std::vector<MachineEvent> machine_events;
  std::map<GlobalRank, std::string> hosts_of_ranks;  // as far as any source tells, if there are such events
  std::set<std::string> notices;                     // what was not seen

  bool has_live_process() const {
    return std::ranges::any_of(processes, [](const Process& process) {
      return process.life == Life::running || process.life == Life::stopped;
    });
  }

  // Any thread may call these.
  std::string_view keep(std::string_view text) { return *intern(texts_, std::string(text)); }
  const std::string_view* keep_module(std::string_view name) { return intern(modules_, keep(name)); }
  const Site* keep(const Site& site) { return intern(sites_, site); }
  const Jumps* keep_jumps(Jumps jumps) { return intern(jumps_, std::move(jumps)); }
  const ParameterIndices* keep_indices(ParameterIndices indices) { return intern(indices_, std::move(indices)); }
  std::shared_ptr<const std::vector<GlobalRank>> keep_range(const trace::RangeEntry& range) {
    const std::scoped_lock lock(*mutex_);
    const auto [known, is_new] = ranges_.try_emplace(range, std::make_shared<std::vector<GlobalRank>>());
    for (std::uint32_t place = 0; is_new && place < range.count; ++place)
      known->second->push_back(static_cast<GlobalRank>(range.first + (place * range.step)));
    return known->second;
  }

  // Empty until a trace has filled it.
  CodeStack& stack_with_digest(std::uint64_t digest) { return stacks_[digest]; }

 private:
  template <typename Value>
  const Value* intern(std::set<Value>& values, Value value) {
    const std::scoped_lock lock(*mutex_);
    return &*values.insert(std::move(value)).first;
  }

  std::unique_ptr<std::mutex> mutex_ = std::make_unique<std::mutex>();
  std::unordered_map<trace::RangeEntry, std::shared_ptr<std::vector<GlobalRank>>, HashOfRange> ranges_;
  std::map<std::uint64_t, CodeStack> stacks_;
  std::set<std::string> texts_;
  std::set<Site> sites_;
  std::set<Jumps> jumps_;
  std::set<ParameterIndices> indices_;
  std::set<std::string_view> modules_;
};

}  // namespace whyhang
