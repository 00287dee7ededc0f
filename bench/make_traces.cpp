// make_traces FOLDER RANKS: the snapshots that a hung job with tensor, pipeline and data parallelism leaves behind. One
// rank of the last stage has stopped making calls, and the wait has spread through all groups. Prints that rank.

#include <array>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <string>
#include <vector>

#include "trace/device_entries.h"
#include "trace/entries.h"
#include "trace/writer.h"

namespace {

using namespace whyhang::trace;

constexpr int kTensor = 8, kStages = 16, kSteps = 30, kLayers = 24;
constexpr std::uint32_t kHistory = 512, kTablesBytes = 16 << 10;
constexpr std::uint64_t kSecond = 1'000'000'000, kHangBegan = 1000 * kSecond;

class Rank {
 public:
  Rank(int rank, int ranks)
      : bytes_(make_header(kTablesBytes, kHistory).file_bytes()),
        writer_(bytes_.data(), make_header(kTablesBytes, kHistory)) {
    Header& header = writer_.header();
    header.rank = rank;
    header.world_size = ranks;
    header.pid = 1000 + (rank % kTensor);
    header.started_unix_time_ns = 1;
    header.heartbeat_ns = kHangBegan + (600 * kSecond);
    set_text(header.host, "node-" + std::to_string(rank / kTensor));
    set_text(header.working_directory, "/job");
    set_text(header.live_path, "/tmp/gone");
    writer_.add(FeatureEntry{writer_.add_text(kStreamProgressFeature), 0, 1});
    thread_ = &writer_.add(ThreadEntry{.id = header.pid, .only_python_thread = 1});
    const Ref file = writer_.add_text("model/transformer.py"), function = writer_.add_text("forward");
    for (std::uint32_t line = 0; line < sites_.size(); ++line)
      sites_[line] = writer_.ref_of(&writer_.add(SiteEntry{file, function, 100 + line, line == 0 ? 0 : sites_[0]}));
  }

  struct Group {
    CommunicatorEntry* entry;
    TimelineEntry* timeline;
  };
  Group join(const char* name, std::uint64_t identity, int place, int size) {
    const Ref group = writer_.ref_of(&writer_.add(GroupEntry{writer_.add_text(name), writer_.add_text(name)}));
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

  bool save(const std::string& path) const {
    std::FILE* file = std::fopen(path.c_str(), "wb");
    return file != nullptr && std::fwrite(bytes_.data(), 1, bytes_.size(), file) == bytes_.size() &&
           std::fclose(file) == 0;
  }

 private:
  std::vector<std::byte> bytes_;
  Writer writer_;
  ThreadEntry* thread_;
  std::array<Ref, 24> sites_{};
  std::map<std::pair<int, Operation>, ChannelEntry*> channels_;
};

// A step is a backward pass from the last stage to the first, and then the reduction of the gradients.
void run_rank(Rank& own, int rank, int ranks, int culprit) {
  const int replicas = ranks / (kTensor * kStages);
  const int column = rank % kTensor, replica = rank / kTensor % replicas, stage = rank / kTensor / replicas;
  const Rank::Group world = own.join("default_pg", 1, rank, ranks);
  const Rank::Group tensor = own.join("tensor", (1ULL << 32U) + (rank / kTensor), column, kTensor);
  const Rank::Group pipeline = own.join("pipeline", (2ULL << 32U) + (rank % (kTensor * replicas)), stage, kStages);
  const Rank::Group data =
      own.join("data", (3ULL << 32U) + (static_cast<std::uint64_t>(stage) * kTensor) + column, replica, replicas);
  for (int step = 0; step < kSteps; ++step) {
    const bool is_last = step == kSteps - 1;
    const bool is_starved = is_last && replica == culprit / kTensor % replicas;
    if (is_last && rank == culprit) return;
    if (stage + 1 < kStages) own.call(pipeline, Operation::recv, stage + 1, !is_starved);
    for (int layer = 0; layer < kLayers; ++layer)
      own.call(tensor, layer % 2 == 0 ? Operation::all_gather : Operation::reduce_scatter, kNoPeer, !is_starved);
    if (stage > 0) own.call(pipeline, Operation::send, stage - 1, !is_starved);
    own.call(data, Operation::all_reduce, kNoPeer, !is_last);
    own.call(world, Operation::all_reduce, kNoPeer, !is_last);
  }
}

}  // namespace

int main(int count, char** arguments) {
  const int ranks = count == 3 ? static_cast<int>(std::strtol(arguments[2], nullptr, 10)) : 0;
  if (ranks <= 0 || ranks % (kTensor * kStages) != 0) {
    std::fprintf(stderr, "usage: make_traces FOLDER RANKS, with a multiple of %d ranks\n", kTensor * kStages);
    return 2;
  }
  const int culprit = ranks - 3;
  for (int rank = 0; rank < ranks; ++rank) {
    Rank own(rank, ranks);
    run_rank(own, rank, ranks, culprit);
    if (!own.save(arguments[1] + ("/" + std::to_string(rank)) + std::string(kExtension))) {
      std::perror(arguments[1]);
      return 2;
    }
  }
  std::printf("%d\n", culprit);
}
