// Scripts what the ranks of a job did, and diagnoses it through the real writer and reader.
#pragma once

#include <deque>
#include <map>
#include <vector>

#include "analyzer/diagnose/diagnose.h"
#include "analyzer/ingest/trace/trace_watcher.h"
#include "support/trace_file.h"
#include "trace/device_entries.h"
#include "trace/entries.h"

namespace whyhang::testing {

using trace::Operation;
using trace::Progress;

inline constexpr std::uint64_t kSecond = 1'000'000'000;

inline constexpr std::uint32_t kTablesBytes = 1 << 14;

inline trace::Signature all_reduce(std::uint64_t count = 4) {
  return {count, trace::kNoPeer, Operation::all_reduce, trace::DataType::float32, trace::Reduction::SUM};
}
inline trace::Signature barrier() { return {.operation = Operation::barrier}; }
inline trace::Signature with_peer(Operation operation, int peer) {
  return {4, peer, operation, trace::DataType::float32};
}

struct Group {
  std::uint64_t identity;
  std::vector<int> ranks;
  trace::Backend backend = trace::Backend::gloo;
};

class ScriptedRank {
 public:
  ScriptedRank(int rank, int world_size, std::uint32_t history) : file_(history, kTablesBytes), rank_(rank) {
    file_.header().rank = rank;
    file_.header().world_size = world_size;
    file_.header().heartbeat_ns = 100 * kSecond;
    on_thread(0);
  }

  TraceFile& file() { return file_; }

  ScriptedRank& join(std::uint64_t store, int rank, int size, trace::WorldKind kind = trace::WorldKind::default_group) {
    trace::Header& header = file_.header();
    header.latest_world = file_.writer().ref_of(&file_.writer().add(trace::WorldEntry{.store = store,
                                                                                      .since_ns = ++worlds_,
                                                                                      .previous = header.latest_world,
                                                                                      .rank = rank,
                                                                                      .size = size,
                                                                                      .kind = kind}));
    if (kind == trace::WorldKind::default_group && size > 1)
      std::tie(header.rank, header.world_size) = std::pair(rank, size);
    return *this;
  }

  trace::CommunicatorEntry& member_of(const Group& group) {
    auto*& entry = communicators_[group.identity];
    if (entry == nullptr) {
      entry = &file_.writer().add(trace::CommunicatorEntry{
          .identity = group.identity,
          .rank = static_cast<std::int32_t>(std::ranges::find(group.ranks, rank_) - group.ranks.begin()),
          .size = static_cast<std::int32_t>(group.ranks.size()),
          .backend = group.backend,
          .state = trace::CommunicatorState::open});
    }
    return *entry;
  }

  ScriptedRank& on_thread(std::uint8_t slot) {
    auto*& entry = threads_[slot];
    if (entry == nullptr) entry = &file_.writer().add(trace::ThreadEntry{.id = 1U + slot, .slot = slot});
    thread_ = entry;
    return *this;
  }
  trace::ThreadEntry& thread() { return *thread_; }

  ScriptedRank& call(const Group& group, trace::Signature signature, Progress progress = Progress::finished) {
    return record(group, signature, progress, {});
  }

  // One NCCL launch on a stream: a call, or a group of them. It stays queued until reach() or pass().
  ScriptedRank& launch(const std::vector<std::pair<Group, trace::Signature>>& calls, int stream = 0,
                       std::uint8_t flags = 0) {
    std::map<trace::TimelineEntry*, trace::Marker> ends;
    std::uint64_t batch = 0;
    for (const auto& [group, signature] : calls) {
      trace::TimelineEntry& used = timeline(group, stream);
      if (!ends.contains(&used)) ends[&used] = {file_.writer().ref_of(&used), used.marked += 2};
      record(group, signature, Progress::unknown,
             {.flags = flags, .end = ends[&used], .behind = streams_[stream], .batch = batch});
      if (batch == 0) batch = file_.header().records_begun;
    }
    std::size_t place = 0;
    streams_[stream] = {};
    for (const auto& [used, end] : ends) streams_[stream].at(place++) = end;
    return *this;
  }
  ScriptedRank& launch(const Group& group, trace::Signature signature, int stream = 0) {
    return launch({{group, signature}}, stream);
  }
  ScriptedRank& reach(const Group& group, int stream = 0) { return advance(timeline(group, stream), 1); }
  ScriptedRank& pass(const Group& group, int stream = 0) {
    return advance(timeline(group, stream), 2 - (timeline(group, stream).progress % 2));
  }
  ScriptedRank& synchronize(int stream = 0) {
    thread_->wait = {
        .since_ns = file_.header().heartbeat_ns - kSecond, .behind = streams_[stream], .kind = trace::WaitKind::device};
    return *this;
  }
  ScriptedRank& abort(const Group& group, int stream = 0) {
    timeline(group, stream).state = trace::TimelineState::frozen;
    member_of(group).state = trace::CommunicatorState::aborted;
    return *this;
  }
  ScriptedRank& idle(std::uint64_t seconds) {
    file_.header().heartbeat_ns += seconds * kSecond;
    return *this;
  }

  trace::TimelineEntry& timeline(const Group& group, int stream = 0) {
    trace::Writer& writer = file_.writer();
    if (timelines_.empty()) writer.add(trace::FeatureEntry{writer.add_text(trace::kStreamProgressFeature), 0, 1});
    auto*& entry = timelines_[{group.identity, stream}];
    if (entry == nullptr) {
      entry = &writer.add(trace::TimelineEntry{.changed_ns = file_.header().heartbeat_ns - kSecond,
                                               .communicator = writer.ref_of(&member_of(group)),
                                               .state = trace::TimelineState::following});
    }
    return *entry;
  }

  ScriptedRank& block_in(const Group& group, trace::Signature signature, bool has_timeout = false) {
    call(group, signature, Progress::pending);
    thread_->wait = {.since_ns = last_.time_ns,
                     .index = last_.position.calls(),
                     .subject = last_.subject,
                     .has_timeout = has_timeout,
                     .kind = trace::WaitKind::call};
    return *this;
  }

  // The call or the wait that the thread is blocked in is over.
  ScriptedRank& resume(Progress outcome = Progress::finished) {
    if (thread_->wait.kind == trace::WaitKind::call) {
      file_.writer().conclude(file_.header().records_begun - 1, outcome);
      if (auto* channel = file_.writer().entry_at<trace::ChannelEntry>(last_.subject)) ++channel->finished;
      if (auto* communicator = file_.writer().entry_at<trace::CommunicatorEntry>(last_.subject))
        if (outcome == Progress::failed) communicator->has_failed_call = 1;
    }
    thread_->wait = {};
    return *this;
  }

  ScriptedRank& at_line(std::uint32_t line) {
    trace::Writer& writer = file_.writer();
    const auto [site, is_new] = sites_.try_emplace(line);
    if (is_new)
      site->second = writer.ref_of(&writer.add(trace::SiteEntry{.file = writer.add_text("<job>"), .line = line}));
    site_ = site->second;
    return *this;
  }

  // What the heartbeat finds in a thread that makes no more calls.
  ScriptedRank& stand_still() {
    trace::StackEntry& entry = file_.writer().add(trace::StackEntry{.thread = thread_->slot});
    entry.sample.records_begun = file_.header().records_begun;
    entry.sample.quiet_since_ns = entry.sample.same_line_since_ns = file_.header().heartbeat_ns;
    entry.checksum = entry.sample.checksum();
    return *this;
  }
  ScriptedRank& raise(std::string_view type) {
    const std::uint64_t order = file_.header().records_begun;
    file_.writer().add(trace::ExceptionEntry{order, order, file_.writer().add_text(type), site_, 0, 1});
    return *this;
  }

  void exit(int status) {
    file_.header().exit_status = status;
    file_.header().state = trace::ProcessState::exited;
  }
  void kill(trace::Termination termination = {}) {
    is_killed_ = true;
    file_.header().termination = termination;
  }
  void beat() { file_.header().heartbeat_ns += is_killed_ ? 0 : trace::kHeartbeatPeriodNs; }

 private:
  ScriptedRank& record(const Group& group, trace::Signature signature, Progress progress, const trace::Record& device) {
    trace::CommunicatorEntry& communicator = member_of(group);
    communicator.users |= 1ULL << thread_->slot;
    last_ = {.kind = trace::RecordKind::call,
             .thread = thread_->slot,
             .flags = device.flags,
             .time_ns = file_.header().heartbeat_ns - kSecond,
             .signature = signature,
             .subject = file_.writer().ref_of(&communicator),
             .site = site_,
             .end = device.end,
             .behind = device.behind,
             .batch = device.batch};
    if (trace::is_point_to_point(signature.operation)) {
      auto*& channel = channels_[{group.identity, signature.operation, signature.peer}];
      if (channel == nullptr) {
        channel = &file_.writer().add(trace::ChannelEntry{
            .communicator = last_.subject, .peer = signature.peer, .operation = signature.operation});
      }
      last_.subject = file_.writer().ref_of(channel);
      last_.position = trace::advance(channel->position, size_of(signature));
      channel->finished += progress == Progress::finished ? 1 : 0;
    } else {
      last_.position = trace::advance(communicator.position, signature);
    }
    file_.writer().append(last_, progress);
    return *this;
  }

  ScriptedRank& advance(trace::TimelineEntry& moved, std::uint32_t markers) {
    moved.progress += markers;
    moved.changed_ns = file_.header().heartbeat_ns - kSecond;
    return *this;
  }

  TraceFile file_;
  int rank_;
  trace::ThreadEntry* thread_ = nullptr;
  trace::Record last_{};
  std::map<std::uint8_t, trace::ThreadEntry*> threads_;
  std::map<std::uint64_t, trace::CommunicatorEntry*> communicators_;
  std::map<std::tuple<std::uint64_t, Operation, int>, trace::ChannelEntry*> channels_;
  std::map<std::pair<std::uint64_t, int>, trace::TimelineEntry*> timelines_;
  std::map<int, trace::Dependencies> streams_;
  std::map<std::uint32_t, trace::Ref> sites_;
  trace::Ref site_ = 0;
  std::uint64_t worlds_ = 0;
  bool is_killed_ = false;
};

class Scenario {
 public:
  explicit Scenario(int size, std::uint32_t history = 256, trace::Backend backend = trace::Backend::gloo) {
    for (int rank = 0; rank < size; ++rank) {
      ranks_.emplace_back(rank, size, history);
      world.ranks.push_back(rank);
    }
    world = group(world.ranks, backend);
  }

  Group group(const std::vector<int>& members, trace::Backend backend = trace::Backend::gloo) {
    const Group created{++groups_, members, backend};
    for (const int rank : members) ranks_[rank].member_of(created);
    return created;
  }
  ScriptedRank& operator[](int rank) { return ranks_[rank]; }
  std::deque<ScriptedRank>& ranks() { return ranks_; }

  // Two reads with a heartbeat between them, as of a live job.
  Diagnosis diagnose(Seconds timeout = 60, int lost_rank = -1) {
    TraceWatcher watcher;
    std::vector<Job> jobs(1);
    for (int read = 0; read < 2; ++read) {
      JobFiles files;
      for (ScriptedRank& rank : ranks_) {
        rank.beat();
        if (rank.file().header().rank != lost_rank) files.push_back(rank.file().save());
      }
      jobs.front() = watcher.read(files);
    }
    if (const char* folder = std::getenv("SAVE_SCENARIOS")) save_in(folder);
    return whyhang::diagnose(jobs, timeout);
  }

  // "collective-mismatch 2", "" for no finding.
  std::string blame(Seconds timeout = 60, int lost_rank = -1) {
    std::string text;
    for (const Finding& finding : diagnose(timeout, lost_rank).findings) {
      text += (text.empty() ? "" : "; ") + std::string(name_of(finding.code)) + " " + ranges_of(finding.culprit_ranks);
    }
    return text;
  }

  Group world;

 private:
  // As seeds for the fuzzer.
  void save_in(const std::filesystem::path& folder) {
    static int saved = 0;
    const std::filesystem::path own = folder / std::to_string(++saved);
    std::filesystem::create_directories(own);
    for (ScriptedRank& rank : ranks_) std::filesystem::copy(rank.file().save(), own);
  }

  std::deque<ScriptedRank> ranks_;
  std::uint64_t groups_ = 0;
};

}  // namespace whyhang::testing
