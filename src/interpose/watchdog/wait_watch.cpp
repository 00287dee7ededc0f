#include "interpose/watchdog/wait_watch.h"

#include <algorithm>
#include <array>
#include <span>

#include "interpose/calls/threads.h"
#include "interpose/os/fork_local.h"
#include "interpose/watchdog/reporter.h"
#include "trace/ddp_entries.h"

namespace whyhang::interpose {
namespace {

constexpr std::uint64_t kSuspiciousWaitNs = 3'000'000'000;
constexpr std::uint64_t kPauseBetweenReportersNs = 60'000'000'000;

struct SampledWait {
  trace::Ref communicator;
  std::uint64_t identity;
  std::uint32_t beats;
};

struct Samples {
  std::array<SampledWait, 64> waits;
  std::size_t count;

  std::span<SampledWait> all() { return std::span(waits).first(count); }
  void add(trace::Ref communicator, std::uint64_t identity) {
    const bool is_new = std::ranges::count(all(), communicator, &SampledWait::communicator) == 0;
    if (communicator != 0 && is_new && count < waits.size()) waits[count++] = {communicator, identity, 1};
  }
};

struct Watch {
  Samples previous;
  std::uint64_t next_reporter_ns;
  void (*visit_device_waits)(const WaitVisitor&);
};
ForkLocal<Watch> watch;

// The fields of a wait change one by one, so its subject need not be of the kind that it implies.
trace::Ref communicator_of(const trace::Writer& writer, trace::Ref subject) {
  if (const auto* channel = writer.entry_at<trace::ChannelEntry>(subject)) return channel->communicator;
  if (const auto* model = writer.entry_at<trace::ModelEntry>(subject)) return trace::load(model->communicator);
  return writer.entry_at<trace::CommunicatorEntry>(subject) != nullptr ? subject : 0;
}

// A wait counts only once it has ended, so that the trace of a hung process stays as it is.
void count_ended_waits(const trace::Writer& writer, Samples current) {
  for (const SampledWait& before : watch->previous.all()) {
    const auto same = std::ranges::find(current.all(), before.communicator, &SampledWait::communicator);
    if (same != current.all().end() && same->identity == before.identity) {
      same->beats += before.beats;
    } else if (auto* entry = writer.entry_at<trace::CommunicatorEntry>(before.communicator)) {
      const trace::Waiting sum = entry->waiting;
      entry->waiting = {sum.waits + 1, sum.beats + before.beats, std::max(sum.longest_beats, before.beats)};
    }
  }
  watch->previous = current;
}

}  // namespace

void set_device_waits(void (*visit)(const WaitVisitor&)) { trace::store(watch->visit_device_waits, visit); }

void watch_waits(trace::Writer& writer, std::uint64_t now) {
  Samples current{};
  std::uint64_t oldest = now;
  const WaitVisitor note = [&](trace::Ref communicator, std::uint64_t since_ns) {
    oldest = std::min(oldest, since_ns);
    current.add(communicator, since_ns);
  };
  for (const KnownThread& thread : known_threads()) {
    const trace::ThreadEntry* entry = trace::load(thread.entry);
    const trace::Wait* wait = entry == nullptr ? nullptr : &entry->wait_at(now);
    if (wait == nullptr || trace::load(wait->kind) == trace::WaitKind::none) continue;
    const bool is_for_peers = !trace::is_teardown(trace::load(wait->kind));
    note(is_for_peers ? communicator_of(writer, trace::load(wait->subject)) : 0, trace::load(wait->since_ns));
  }
  if (const auto visit_device_waits = trace::load(watch->visit_device_waits)) visit_device_waits(note);
  count_ended_waits(writer, current);

  if (now - oldest < kSuspiciousWaitNs || now < watch->next_reporter_ns) return;
  watch->next_reporter_ns = now + std::max(kPauseBetweenReportersNs, now - oldest);
  start_reporter(writer.header(), false);
}

}  // namespace whyhang::interpose
