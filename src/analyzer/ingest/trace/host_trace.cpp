// The exceptions and stacks in a trace.
#include <algorithm>
#include <array>
#include <ranges>
#include <span>

#include "analyzer/ingest/trace/process_trace.h"

namespace whyhang {
namespace {

const Site* user_site_in(const std::vector<Frame>& frames, Job& job) {
  const bool has_user_frame = std::ranges::count(frames, trace::FrameKind::user, &Frame::kind) != 0;
  const Site* site = nullptr;
  for (const Frame& frame : std::views::reverse(frames)) {
    if (frame.kind != (has_user_frame ? trace::FrameKind::user : trace::FrameKind::package)) continue;
    site = job.keep(
        Site{frame.file, frame.function, static_cast<std::uint32_t>(frame.position), has_user_frame ? site : nullptr});
  }
  return site;
}

Stack read_stack(TraceRefs& refs, const trace::StackEntry& entry) {
  const trace::StackSample& sample = entry.sample;
  const trace::Header& header = refs.trace().header();
  const auto text_at = [&](std::size_t start) {
    const std::string_view rest =
        std::string_view(sample.text.data(), sample.text.size()).substr(std::min(start, sample.text.size()));
    return rest.substr(0, rest.find('\0'));
  };
  Stack stack{
      .quiet_for = age_of(header, sample.quiet_since_ns),
      .same_line_for = sample.same_line_since_ns == sample.taken_ns ? 0 : age_of(header, sample.same_line_since_ns),
      .is_busy = sample.busy_permille >= trace::kBusyPermille,
      .task = entry.task,
      .is_awaited_at_exit = entry.is_awaited_at_exit != 0,
      .awaited = entry.awaited,
      .awaited_name = refs.job().keep(trace::text_of(entry.awaited_name)),
      .holder = entry.holder,
      .holder_name = refs.job().keep(trace::text_of(entry.holder_name))};
  if (sample.system_call != 0) stack.system_call = sample.system_call - 1;
  for (const trace::StackFrame& frame :
       std::span(sample.frames).first(std::min<std::size_t>(sample.frame_count, sample.frames.size())))
    stack.frames.push_back(
        {frame.kind, refs.path(text_at(frame.file)), refs.job().keep(text_at(frame.function)), frame.position});
  if (const auto raised = std::ranges::find(stack.frames, trace::FrameKind::exception, &Frame::kind);
      raised != stack.frames.end()) {
    stack.handling = {raised->function,
                      refs.job().keep(Site{raised->file, {}, static_cast<std::uint32_t>(raised->position)})};
    stack.frames.erase(raised);
  }
  stack.site = user_site_in(stack.frames, refs.job());
  return stack;
}

// Format 2 has only the name of an exception's own class.
trace::ExceptionCause cause_of(const trace::ExceptionEntry& entry, const trace::Trace& trace) {
  constexpr std::array<std::string_view, 4> kOfPyTorch{"DistError", "DistBackendError", "DistNetworkError",
                                                       "DistStoreError"};
  if (entry.cause != trace::ExceptionCause::unknown) return entry.cause;
  const std::string_view type = trace.text(entry.type);
  if (type == "KeyboardInterrupt") return trace::ExceptionCause::interrupt;
  return std::ranges::count(kOfPyTorch, type.substr(type.rfind('.') + 1)) != 0 ? trace::ExceptionCause::peers
                                                                               : trace::ExceptionCause::own;
}

void read_sampled_lines(TraceRefs& refs, Process& process) {
  double samples = 0;
  for (const auto& [ref, entry] : refs.trace().all<trace::SampledLineEntry>()) {
    samples += entry.samples;
    if (entry.file == 0 || entry.samples == 0) continue;
    const Site* site = refs.job().keep(Site{refs.path(refs.trace().text(entry.file)), {}, entry.line});
    process.sampled_lines.push_back({site, 0, entry.samples});
  }
  for (SampledLine& line : process.sampled_lines) line.share = line.samples / samples;
}

}  // namespace

void read_host_state(TraceRefs& refs, Process& process) {
  const trace::Trace& trace = refs.trace();
  process.termination = trace.header().termination;
  for (const auto& [ref, entry] : trace.all<trace::ExceptionEntry>()) {
    process.exceptions.push_back({refs.text(entry.type), refs.site(entry.site), entry.first_order, entry.latest_order,
                                  entry.raises, entry.uncaught != 0, cause_of(entry, trace),
                                  trace::device_error_numbered(entry.device_error)});
    // MPICH exits with status 0 if the launcher is slow to kill it.
    if (process.exceptions.back().type == "MPI_Abort" && process.ended_well()) process.life = Life::dead;
  }
  read_sampled_lines(refs, process);
  for (const auto& [ref, first] : trace.all<trace::SignalEntry>()) {
    for (const trace::SignalEntry& signal : trace.array<trace::SignalEntry>(ref)) {
      if (signal.time_ns != 0) process.signals.push_back({signal.number, signal.order});
    }
  }
  if (process.outdated_for) return;
  const std::uint64_t records = trace.header().records_begun;
  for (const auto& [ref, entry] : trace.all<trace::StackEntry>()) {
    if (entry.sample.records_begun != records || entry.checksum != entry.sample.checksum()) continue;
    const auto thread = std::ranges::find(process.threads, entry.thread, &Thread::slot);
    if (entry.owner != trace::StackOwner::communicating_thread) {
      (entry.owner == trace::StackOwner::child ? process.children : process.other_threads)
          .push_back(read_stack(refs, entry));
    } else if (thread != process.threads.end() && thread->alive && !thread->wait) {
      thread->stack = read_stack(refs, entry);
    }
  }
  for (const auto& [ref, entry] : trace.all<trace::ActivityEntry>()) {
    if (entry.records_begun == records)
      process.activity = {static_cast<Seconds>(entry.idle_ns) / 1e9, static_cast<Seconds>(entry.still_ns) / 1e9,
                          entry.stage};
  }
}

}  // namespace whyhang
