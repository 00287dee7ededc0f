// make_traces FOLDER RANKS FAULT: the host files that a hung job with tensor, pipeline and data parallelism leaves
// behind, eight ranks to a host. The fault is in the last stage, and the wait has spread through all groups. Prints the
// ranks at fault.
//
//   stuck     one rank has stopped making calls
//   mismatch  one rank has made another call than the rest of its tensor-parallel group
//   vanished  one host has gone, long after its last snapshot

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <deque>
#include <map>
#include <string>
#include <vector>

#include "trace/device_entries.h"
#include "trace/entries.h"
#include "trace/host_entries.h"
#include "trace/snapshots/host_file_writer.h"
#include "trace/training_entries.h"
#include "trace/writer.h"

namespace {

using namespace whyhang::trace;

constexpr int kTensor = 8, kStages = 16, kSteps = 10, kLayers = 24;
constexpr std::uint32_t kHistory = 256, kTablesBytes = 32 << 10;
constexpr std::uint64_t kSecond = 1'000'000'000, kHangBegan = 1000 * kSecond, kSecondsHung = 600;
constexpr std::uint16_t kBeatPeriodMs = 15'000;

enum class Fault : std::uint8_t { stuck, mismatch, vanished };

class Rank {
 public:
  Rank(int rank, int ranks)
      : bytes_(make_header(kTablesBytes, kHistory).file_bytes()),
        writer_(bytes_.data(), make_header(kTablesBytes, kHistory)) {
    Header& header = writer_.header();
    header.rank = rank;
    header.world_size = ranks;
    header.parent_pid = 999;
    header.pid = 1000 + (rank % kTensor);
    header.filed_unix_time_ns = header.started_unix_time_ns = kSecond + Hash().add(rank).value() % kSecond;
    header.heartbeat_ns = kHangBegan + (kSecondsHung * kSecond);
    const std::string host = "node-" + std::to_string(rank / kTensor);
    set_text(header.host, host);
    set_text(header.invocation, std::to_string(Hash().add(host).value() >> 10U));
    set_text(header.job, "4711 node-0:29500");
    set_text(header.working_directory, "/job");
    set_text(header.live_path, "/tmp/whyhang-0123456789abcdef/" + host + "-1000-1700000000000000.whyhang");
    header.latest_world = writer_.ref_of(&writer_.add(WorldEntry{1, 1, 1, 0, rank, ranks, WorldKind::default_group}));
    writer_.add(FeatureEntry{writer_.add_text(kStreamProgressFeature), writer_.add_text("events"), 1});
    writer_.add(TrainingEntry{.step = kSteps - 1, .source = StepSource::optimizer});
    thread_ = &writer_.add(ThreadEntry{.name = "python", .id = header.pid, .only_python_thread = 1});
    const auto add_site = [&](Ref file, Ref function, std::uint32_t line, Ref caller) {
      return writer_.ref_of(&writer_.add(SiteEntry{file, function, line, caller}));
    };
    const Ref script = writer_.add_text("train.py"), model = writer_.add_text("model/transformer.py");
    const Ref forward = writer_.add_text("forward");
    sites_[0] = add_site(script, writer_.add_text("train"), 80, add_site(script, writer_.add_text("<module>"), 200, 0));
    const Ref layer = add_site(model, forward, 60, add_site(script, writer_.add_text("step"), 40, sites_[0]));
    for (std::uint32_t line = 1; line < sites_.size(); ++line)
      sites_[line] = add_site(model, forward, 100 + line, layer);
  }

  struct Group {
    CommunicatorEntry* entry;
    TimelineEntry* timeline;
  };
  // Its members are `size` ranks from `first`, a `step` apart.
  Group join(const char* name, int first, int step, int size) {
    const Header& header = writer_.header();
    std::vector<std::uint32_t> members;
    for (int place = 0; size < header.world_size && place < size; ++place) members.push_back(first + (place * step));
    const std::uint64_t identity = Hash().add(name).add(first).value();
    const int place = (header.rank - first) / step;
    const Ref group = writer_.ref_of(&writer_.add(GroupEntry{
        writer_.add_text(name), writer_.add_text(name), writer_.add_numbers(members), sites_[0], header.latest_world}));
    for (const CreationKind kind : {CreationKind::group, CreationKind::communicator}) {
      writer_.add(CreationEntry{
          .key = identity, .group = group, .rank = place, .size = size, .kind = kind, .progress = Progress::finished});
    }
    auto& entry = writer_.add(CommunicatorEntry{.identity = identity,
                                                .users = 1,
                                                .group = group,
                                                .rank = place,
                                                .size = size,
                                                .backend = Backend::nccl,
                                                .state = CommunicatorState::open});
    return {&entry,
            &writer_.add(TimelineEntry{
                .changed_ns = kHangBegan, .communicator = writer_.ref_of(&entry), .state = TimelineState::following})};
  }

  // The first call that does not finish is running, and the host waits for it and those queued behind it.
  void call(const Group& group, Operation operation, int peer, bool finishes) {
    const Signature signature{1 << 20, peer, operation, DataType::bfloat16};
    Ref subject = writer_.ref_of(group.entry);
    Position* position = &group.entry->position;
    if (is_point_to_point(operation)) {
      ChannelEntry*& channel = channels_[{peer, operation}];
      if (channel == nullptr)
        channel = &writer_.add(ChannelEntry{.communicator = subject, .peer = peer, .operation = operation});
      subject = writer_.ref_of(channel);
      position = &channel->position;
    }
    const Marker end{writer_.ref_of(group.timeline), group.timeline->marked += 2};
    const Ref site = sites_[1 + static_cast<int>(operation)];
    writer_.append({.kind = RecordKind::call,
                    .time_ns = kHangBegan,
                    .position = advance(*position, signature),
                    .signature = signature,
                    .subject = subject,
                    .site = site,
                    .end = end,
                    .behind = thread_->wait.behind},
                   Progress::unknown);
    if (thread_->wait.kind != WaitKind::none || !finishes) {
      if (thread_->wait.kind == WaitKind::none) ++group.timeline->progress;
      thread_->wait = {.since_ns = kHangBegan, .site = sites_[0], .behind = {end}, .kind = WaitKind::device};
    } else {
      group.timeline->progress = end.value;
    }
  }

  void get_stuck() {
    constexpr std::string_view kTexts("loader.py\0next_batch", 20);
    StackEntry entry{.sample = {.records_begun = writer_.header().records_begun,
                                .taken_ns = writer_.header().heartbeat_ns,
                                .quiet_since_ns = kHangBegan,
                                .same_line_since_ns = kHangBegan,
                                .system_call = SYS_futex + 1,
                                .frame_count = 1,
                                .frames = {{{31, 0, 10, FrameKind::user}}}}};
    std::ranges::copy(kTexts, entry.sample.text.begin());
    entry.checksum = entry.sample.checksum();
    writer_.add(entry);
  }

  Header& header() { return writer_.header(); }
  std::span<std::byte> bytes() { return bytes_; }

 private:
  std::vector<std::byte> bytes_;
  Writer writer_;
  ThreadEntry* thread_;
  std::array<Ref, 24> sites_{};
  std::map<std::pair<int, Operation>, ChannelEntry*> channels_;
};

// A step is a backward pass from the last stage to the first, and then the reduction of the gradients.
void run_rank(Rank& own, int rank, int ranks, int culprit, Fault fault) {
  const int replicas = ranks / (kTensor * kStages), stage_size = replicas * kTensor;
  const int column = rank % kTensor, replica = rank / kTensor % replicas, stage = rank / stage_size;
  const Rank::Group world = own.join("default_pg", 0, 1, ranks);
  const Rank::Group tensor = own.join("tensor", rank - column, 1, kTensor);
  const Rank::Group pipeline = own.join("pipeline", rank % stage_size, stage_size, kStages);
  const Rank::Group data = own.join("data", (stage * stage_size) + column, kTensor, replicas);
  for (int step = 0; step < kSteps; ++step) {
    const bool is_last = step == kSteps - 1;
    const bool is_starved = is_last && replica == culprit / kTensor % replicas;
    if (fault == Fault::vanished && step == 2 && rank / kTensor == culprit / kTensor) {
      own.header().heartbeat_ns = kHangBegan / 2;
      return;
    }
    if (fault == Fault::stuck && is_last && rank == culprit) return own.get_stuck();
    if (stage + 1 < kStages) own.call(pipeline, Operation::recv, stage + 1, !is_starved);
    for (int layer = 0; layer < kLayers; ++layer) {
      const bool is_odd = fault == Fault::mismatch && is_last && rank == culprit && layer == 0;
      own.call(tensor,
               is_odd           ? Operation::all_reduce
               : layer % 2 == 0 ? Operation::all_gather
                                : Operation::reduce_scatter,
               kNoPeer, !is_starved);
    }
    if (stage > 0) own.call(pipeline, Operation::send, stage - 1, !is_starved);
    own.call(data, Operation::all_reduce, kNoPeer, !is_last);
    own.call(world, Operation::all_reduce, kNoPeer, !is_last);
  }
}

class Host final : TraceSources {
 public:
  Host(int first_rank, int ranks, int culprit, Fault fault)
      : has_vanished_(fault == Fault::vanished && first_rank / kTensor == culprit / kTensor) {
    for (int rank = first_rank; rank < first_rank + kTensor; ++rank)
      run_rank(ranks_.emplace_back(rank, ranks), rank, ranks, culprit, fault);
  }

  bool save_in(const std::string& folder, std::time_t now) {
    std::vector<Snapshot> snapshots;
    snapshots.reserve(ranks_.size());
    const Condition condition{
        .exists = true, .beats = true, .is_current = !has_vanished_, .has_moved_on = has_vanished_};
    for (Rank& rank : ranks_)
      snapshots.push_back({snapshots.size(), rank.header().pid, rank.header().started_unix_time_ns, condition});
    const std::string path = folder + "/" + std::string(text_of(ranks_.front().header().host)) + "-1.whyhang";
    const std::uint64_t silence = has_vanished_ ? kSecondsHung : 0;
    const timespec modified{now - static_cast<std::time_t>(silence), 0};
    Arena arena;
    return HostFileWriter(path.c_str(), arena)
               .add_snapshots(*this, snapshots, kHangBegan + ((kSecondsHung - silence) * kSecond), kBeatPeriodMs) &&
           utimensat(AT_FDCWD, path.c_str(), std::array{modified, modified}.data(), 0) == 0;
  }

 private:
  LiveTrace open(std::size_t source) const override { return LiveTrace(ranks_[source].bytes()); }

  mutable std::deque<Rank> ranks_;
  bool has_vanished_;
};

}  // namespace

int main(int count, char** arguments) {
  constexpr std::array<std::string_view, 3> kFaults{"stuck", "mismatch", "vanished"};
  const int ranks = count == 4 ? static_cast<int>(std::strtol(arguments[2], nullptr, 10)) : 0;
  const auto* named = std::ranges::find(kFaults, count == 4 ? arguments[3] : "");
  if (ranks <= 0 || ranks % (kTensor * kStages) != 0 || named == kFaults.end()) {
    std::fprintf(stderr, "usage: make_traces FOLDER RANKS stuck|mismatch|vanished, with a multiple of %d ranks\n",
                 kTensor * kStages);
    return 2;
  }
  const auto fault = static_cast<Fault>(named - kFaults.begin());
  const int culprit = ranks - 3;
  const std::time_t now = std::time(nullptr);
  for (int first = 0; first < ranks; first += kTensor) {
    if (!Host(first, ranks, culprit, fault).save_in(arguments[1], now)) {
      std::perror(arguments[1]);
      return 2;
    }
  }
  for (int rank = ranks - kTensor; rank < ranks; ++rank) {
    if (fault == Fault::vanished || rank == culprit) std::printf("%d\n", rank);
  }
}
