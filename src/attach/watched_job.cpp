#include "attach/watched_job.h"

#include <fmt/format.h>
#include <algorithm>

namespace whyhang::attach {
namespace {

// The one other process that has the pipe open the other way, or failing that the waiter's own.
void find_other_end(inspect::SystemWait& wait, Pid waiter, const ProcessTable& table) {
  const bool is_full = wait.resource == trace::Resource::full_pipe;
  if (!is_full && wait.resource != trace::Resource::empty_pipe) return;
  std::vector<Pid> openers;
  for (const auto& [process, status] : table.all()) {
    if (process != waiter && has_open(process, wait.name, is_full)) openers.push_back(process);
  }
  wait.holder = openers.size() == 1                                       ? openers.front()
                : openers.empty() && has_open(waiter, wait.name, is_full) ? waiter
                                                                          : 0;
}

bool has_open_call_since(const Look& look, std::uint64_t unix_time) {
  for (const TorchGroup& group : look.groups) {
    for (const GroupBackend& backend : group.backends) {
      const auto is_old = [&](const GroupCall& call) {
        return !call.is_finished && call.made_unix_time_ns != 0 && call.made_unix_time_ns < unix_time;
      };
      if (std::ranges::any_of(backend.calls, is_old)) return true;
    }
  }
  return false;
}

}  // namespace

WatchedJob::WatchedJob(FoundJob found, const ProcessTable& table, SymbolFinder& symbols, double timeout,
                       std::string invocation)
    : found_(std::move(found)),
      symbols_(&symbols),
      timeout_ns_(static_cast<std::uint64_t>(std::min(timeout, 1e9) * 1e9)),
      invocation_(std::move(invocation)),
      ranks_(found_.ranks.size()),
      gone_(find_gone_ranks(found_, table, symbols)) {}

void WatchedJob::look(const ProcessTable& table) {
  for (std::size_t index = 0; index < ranks_.size(); ++index) {
    RankHistory& rank = ranks_[index];
    rank.process = found_.ranks[index].header.pid;
    rank.add(found_.ranks[index].reader.look(Depth::everything));
    if (!rank.agreed.threads.empty()) look_at_relatives(rank, table);
  }
}

// Under Lightning, the other ranks are children of the first, and their work is not its own.
void WatchedJob::look_at_relatives(RankHistory& rank, const ProcessTable& table) {
  constexpr std::size_t kMaxChildren = 64;
  std::vector<Pid> children = table.descendants_of(rank.process);
  for (const FoundRank& other : found_.ranks) {
    if (std::erase(children, other.header.pid) == 0) continue;
    for (const Pid process : table.descendants_of(other.header.pid)) std::erase(children, process);
  }
  std::vector<inspect::ThreadAtLook> watched;
  for (const ThreadLook& thread : rank.agreed.threads) {
    const bool runs_users_code = std::ranges::any_of(
        thread.frames, [](const PythonFrame& frame) { return frame.code->kind == trace::FrameKind::user; });
    if (runs_users_code || thread.id == rank.process || rank.agreed.awaited_at_exit.contains(thread.id))
      watched.push_back({thread.id, key_of(thread.frames), thread.wait});
  }
  ProcessMemory memory(rank.process);
  rank.activity.look(
      watched,
      {rank.process, list_numbers_in(path_in_proc(rank.process, "task")), children, OtherProcess(rank.process, memory)},
      rank.agreed.time_ns);

  rank.children.clear();
  ThreadLook& main = rank.agreed.threads.front();
  if (!rank.is_quiet || main.native_wait != NativeWait::unknown) return;
  find_other_end(main.wait, rank.process, table);
  children.resize(std::min(children.size(), kMaxChildren));
  for (const Pid child : children) {
    std::optional<ProcessReader> reader = ProcessReader::open(child, *symbols_);
    if (Look look = reader ? reader->look(Depth::stacks) : Look(); !look.threads.empty())
      rank.children.push_back(std::move(look));
  }
}

void WatchedJob::add_native_stacks_of_running_threads() {
  for (std::size_t index = 0; index < ranks_.size(); ++index) {
    for (ThreadLook& thread : ranks_[index].agreed.threads) {
      if (ranks_[index].is_quiet && !thread.is_blocked())
        thread.native_frames = found_.ranks[index].reader.stop_and_unwind(thread.id);
    }
  }
}

bool WatchedJob::has_ended() const {
  return std::ranges::all_of(ranks_, [](const RankHistory& rank) { return rank.agreed.threads.empty(); });
}

bool WatchedJob::is_making_progress() const {
  return std::ranges::all_of(ranks_, [](const RankHistory& rank) { return rank.has_made_progress; });
}

RankIdentity WatchedJob::identify(trace::Header header) const {
  const auto with_store = std::ranges::max_element(found_.ranks, {}, &FoundRank::store_port);
  trace::set_text(header.job, trace::text_of(found_.header().job));
  trace::set_text(header.invocation, invocation_);
  return {header, with_store->store_port, timeout_ns_};
}

// A rank that ends while it is watched leaves no trace, since the job may just be ending. One that was gone before
// does, once its peers have outlasted the timeout. torchrun would have ended them by then, had it failed.
std::vector<RankTraceFile> WatchedJob::traces() const {
  std::vector<RankTraceFile> files;
  std::string host(trace::text_of(found_.header().host));
  std::ranges::replace(host, '/', '_');
  const auto name_of_file = [&](std::int32_t rank) {
    return fmt::format("{}-{}-rank{}{}", host, found_.header().parent_pid, rank, trace::kExtension);
  };
  std::vector<const RankHistory*> peers;
  bool has_lasted = false;
  for (std::size_t index = 0; index < ranks_.size(); ++index) {
    const RankHistory& rank = ranks_[index];
    if (rank.agreed.threads.empty()) continue;
    const trace::Header& header = found_.ranks[index].header;
    files.push_back({name_of_file(header.rank), make_trace(identify(header), rank)});
    peers.push_back(&rank);
    has_lasted = has_lasted || rank.agreed.time_ns - rank.quiet_since_ns >= timeout_ns_ ||
                 has_open_call_since(rank.agreed, unix_time_ns() - timeout_ns_);
  }
  for (const std::int32_t rank : has_lasted ? gone_ : std::vector<std::int32_t>()) {
    trace::Header header = found_.header();
    header.rank = rank;
    header.pid = 0;
    header.started_unix_time_ns += 1 + rank;  // with the pid, it tells one process from another
    const Environment& environment = found_.ranks.front().environment;
    if (environment.contains("TORCHELASTIC_RUN_ID") && read_status(header.parent_pid).state == 'S' &&
        header.parent_pid != 1)
      header.state = trace::ProcessState::exited;
    files.push_back({name_of_file(rank), make_trace_of_gone_rank(identify(header), peers)});
  }
  return files;
}

}  // namespace whyhang::attach
