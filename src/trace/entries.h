// Table entries about communication: the state that must outlive the ring. Zero means "unknown" in every field.
#pragma once

#include <cstdint>

#include "trace/atomic.h"
#include "trace/format.h"

namespace whyhang::trace {

// Something that the library could not see, in a sentence for the report.
struct NoticeEntry {
  static constexpr EntryKind kKind = EntryKind::notice;
  Ref text;
};

// How a part of the recording that depends on the machine has turned out. A later entry replaces an earlier one.
struct FeatureEntry {
  static constexpr EntryKind kKind = EntryKind::feature;
  Ref name;
  Ref state;  // how it works, or why it does not
  std::uint8_t works;
};
inline constexpr std::string_view kStreamProgressFeature = "stream progress";
inline constexpr std::string_view kKernelsFeature = "kernel tracking";

enum class FrameKind : std::uint8_t {
  unknown,
  framework,
  package,
  user,
  native,
  exception,  // no frame: where the one that is being handled was raised, with its type for the function
};

// A stack is an array of these, from the outermost. It ends before the functions of torch.distributed that make the
// call.
struct FrameEntry {
  static constexpr EntryKind kKind = EntryKind::frames;
  Ref file;
  Ref function;
  Ref jumps;
  std::uint32_t line;
  std::uint32_t offset;  // of the start of its instruction
  FrameKind kind;
};

// A Python frame of the user's code. In a program without Python, it is only an object file and an address in that.
struct SiteEntry {
  static constexpr EntryKind kKind = EntryKind::site;
  Ref file;
  Ref function;
  std::uint32_t line;
  Ref caller;                              // the next such frame outwards; always an earlier entry
  Ref jumps;                               // of its code object
  std::uint32_t offset;                    // of its instruction, in bytes
  Ref frames;                              // the whole stack, for the site of a call or a wait
  alignas(8) std::uint64_t frames_digest;  // equal in all processes that have that stack
};

enum class JumpKind : std::uint8_t {
  unknown,
  conditional,
  always,
  handler,  // an exception before `end` leads to the target
  returns,
  raises,
  yields,
};

// An instruction after which a code object need not go on with the next. Together they are its control flow.
struct JumpEntry {
  static constexpr EntryKind kKind = EntryKind::jumps;
  std::uint32_t offset;
  std::uint32_t end;
  std::uint32_t target;
  std::uint32_t line;  // of a conditional jump, or of a handler's target
  JumpKind kind;
};

enum class WorldKind : std::uint8_t {
  unknown,
  default_group,
  other_group,   // built like a default group, beside it, as RL trainers do to send weights
  communicator,  // in a program without torch.distributed, the first that spans all the launcher's ranks
};

// Processes that meet at one store or under one NCCL id, and number themselves from zero. It is written before the
// process can block in joining them.
struct WorldEntry {
  static constexpr EntryKind kKind = EntryKind::world;
  std::uint64_t store;    // a hash of its port, its path or the id
  std::uint64_t address;  // a hash of the store's host, which nodes may spell differently
  std::uint64_t since_ns;
  Ref previous;  // the world that the process joined before
  std::int32_t rank;
  std::int32_t size;
  WorldKind kind;
};

// A torch.distributed process group.
struct GroupEntry {
  static constexpr EntryKind kKind = EntryKind::group;
  Ref name;
  Ref description;
  Ref ranks;  // numbers: the global rank of each member; none for one that has its whole world
  Ref site;
  Ref world;
};

enum class CommunicatorState : std::uint8_t { unknown, open, closed, aborted };

// The waits for the other members that have ended, as heartbeats have sampled them.
struct Waiting {
  std::uint32_t waits;
  std::uint32_t beats;
  std::uint32_t longest_beats;
};

// This process's membership of a communicator.
struct CommunicatorEntry {
  static constexpr EntryKind kKind = EntryKind::communicator;
  std::uint64_t identity;  // equal on all members; zero when the creation was not seen
  std::uint64_t alias;     // a second identity, under which other members know the same communicator
  Position position;       // counts collectives only
  std::uint64_t users;     // a bit for each ThreadEntry::slot that made a call; see kPassingThreadSlot
  Ref group;
  Ref site;
  std::int32_t rank;  // in the communicator
  std::int32_t size;
  Backend backend;
  CommunicatorState state;
  std::uint8_t weak_identity;      // it rests on the order of creation alone, so other communicators may share it
  std::uint8_t error;              // the first ncclResult_t with which NCCL reported a failure of its own
  std::uint8_t has_failed_call;    // over Gloo
  alignas(8) std::int32_t device;  // the ordinal + 1, once a call has been made; negative if NCCL does not tell
  Waiting waiting;
  Ref graph_site;               // where the capture of the live graph ended
  Ref graph_call_site;          // of that graph's first call on this communicator
  std::uint8_t has_live_graph;  // a CUDA graph that captured it still exists; kept from the start of its teardown on
  std::uint8_t has_unrecorded_waits;  // kernels can wait for the other members, as through windows and signals
  std::uint32_t split_balance;  // hashes of each all_to_all's sent splits, less the expected: zero over all members
  Ref closing_site;
  Ref world;         // without a group, the one within which its identity is unique
  Ref name;          // text: what the program calls it, if it has no group
  Ref backend_name;  // text, for Backend::c10d
};

enum class CreationKind : std::uint8_t {
  unknown,
  group,         // of torch.distributed: all its ranks meet in the store
  unique_id,     // PyTorch waits for the member at `awaited` to publish NCCL's id for a group
  communicator,  // NCCL's own
  host_barrier,  // another call in which NCCL waits for all members of `parent`, such as ncclCommWindowRegister
};

// An attempt to join others in something new, from before it could block.
struct CreationEntry {
  static constexpr EntryKind kKind = EntryKind::creation;
  std::uint64_t key;  // equal on all who must take part. A process's nth with one key goes with the others' nth
  Ref group;
  Ref parent;  // the communicator whose members must all take part
  Ref site;
  Ref function;       // text: what the program called
  std::int32_t rank;  // among those who take part
  std::int32_t size;
  std::int32_t awaited;
  CreationKind kind;
  Progress progress;
  std::uint8_t thread;
  Backend backend;         // of a communicator that is not NCCL's
  std::uint32_t ordinal;   // of one with a key: that n, from one
  std::uint32_t id_count;  // of a unique_id for a large group: so many members publish one each, spread evenly
};

// The sends to one peer, or the receives from one peer, with one tag. They pair first in, first out. MPI tells which
// message a receive with a wildcard took, so that one is then counted in the channel of its peer and tag as well.
struct ChannelEntry {
  static constexpr EntryKind kKind = EntryKind::channel;
  Position position;
  std::uint64_t finished;  // where the host sees that
  Ref communicator;
  std::int32_t peer;  // kNoPeer receives from any source
  std::int32_t tag;
  Operation operation;
  std::uint8_t is_shared;       // by all positive tags that have no channel of their own
  std::uint8_t has_lost_count;  // a call that it counts has turned out not to happen
};

enum class WaitKind : std::uint8_t {
  none,
  call,      // for call `index` of the communicator or channel `subject`; without one, in a call that is not matched
  buckets,   // at the end of backward, for the launched buckets of the model `subject`
  creation,  // for the others in the creation `subject`
  enqueue,   // inside NCCL, with call `index` of `subject`; it may be connecting to the peers
  device,    // for a stream, an event or a whole device
  // In the teardown of the NCCL communicator `subject`.
  finalize,
  destroy,
  abort,
  revoke,
};

constexpr bool is_teardown(WaitKind kind) { return kind >= WaitKind::finalize && kind <= WaitKind::revoke; }

struct Wait {
  std::uint64_t since_ns;
  std::uint64_t index;
  Ref subject;
  Ref site;
  Dependencies behind;          // of a wait for the device
  std::uint8_t has_timeout;     // of its own, so that the program may expect it to expire
  WaitKind kind;                // stored last
  std::uint8_t may_be_caught;   // its group has a short timeout, and the program has a handler around it
  std::uint8_t needs_any;       // one of the `awaited_calls` is enough
  std::uint32_t awaited_calls;  // if it is for several: how many records say Progress::awaited. It names the first
};

// Stands for threads that have ended and for those that found no free slot.
inline constexpr std::uint8_t kPassingThreadSlot = 63;

// A thread that polls less often is taken to have other things to do.
inline constexpr std::uint64_t kLongestPauseOfPollingNs = 2'000'000'000;

struct ThreadEntry {
  static constexpr EntryKind kKind = EntryKind::thread;
  Wait wait;
  Wait first_failed_wait;  // since the last call that it saw finish
  char name[16];
  std::uint32_t id;  // the kernel's; zero once the thread has ended
  std::uint8_t slot;
  std::uint8_t only_python_thread;  // when `wait` began
  std::uint8_t is_reused;           // threads that have ended had this slot before
  Wait polled_wait;                 // a non-blocking call that the thread has last found in progress at `polled_ns`
  std::uint64_t polled_ns;

  const Wait& wait_at(std::uint64_t now_ns) const {
    const bool is_polling = load(polled_ns) != 0 && now_ns < load(polled_ns) + kLongestPauseOfPollingNs;
    return is_polling && load(wait.kind) == WaitKind::none ? polled_wait : wait;
  }
};

static_assert(sizeof(SiteEntry) == 40 && sizeof(JumpEntry) == 20 && sizeof(WorldEntry) == 40 &&
              sizeof(GroupEntry) == 20 && sizeof(CommunicatorEntry) == 104 && sizeof(CreationEntry) == 48 &&
              sizeof(ChannelEntry) == 32 && sizeof(ThreadEntry) == 224 && sizeof(FrameEntry) == 24);

}  // namespace whyhang::trace
