#include "interpose/calls/host_calls.h"

#include <array>
#include <climits>
#include <cstdlib>

#include "interpose/loader/loaded_objects.h"
#include "interpose/os/unnoticed.h"
#include "interpose/python/adapter.h"
#include "interpose/python/exceptions.h"
#include "interpose/recorder/recorder.h"
#include "interpose/recorder/table_space.h"
#include "plain_modules.h"  // generated

namespace whyhang::interpose {
namespace {

EntryCache<trace::Ref, 4096> native_sites;
EntryCache<trace::Ref, 256> constants;

[[gnu::cold, gnu::noinline]] trace::Ref add_native_site(trace::Writer& writer, const void* return_address) {
  const Unnoticed unnoticed;
  const std::optional<LoadedObject> object = object_at(return_address);
  std::array<char, PATH_MAX> path{};
  trace::Ref site = 0;
  if (object && realpath(object->path.empty() ? "/proc/self/exe" : object->path.c_str(), path.data()) != nullptr) {
    make_room(writer);
    const std::uintptr_t address = reinterpret_cast<std::uintptr_t>(return_address) - object->bias - 1;
    site = writer.ref_of(&writer.add(
        trace::SiteEntry{.file = intern(writer, path.data()), .offset = static_cast<std::uint32_t>(address)}));
  }
  native_sites.set(key_of(return_address), site);
  return site;
}

// The marks come first, so that a reader who sees the wait sees them too.
trace::Wait mark_calls(trace::Writer& writer, const Caller& caller, std::span<const RecordedCall> marked,
                       std::span<const RecordedCall> calls, trace::Wait wait) {
  for (const RecordedCall& call : marked) writer.conclude(call.sequence, trace::Progress::awaited);
  wait.awaited_calls = marked.size();
  wait.since_ns = now_ns();
  wait.site = caller.python.site;
  if (calls.empty()) return wait;
  wait.subject = calls.front().subject;
  wait.index = calls.front().position.calls();
  return wait;
}

}  // namespace

Caller find_caller_at(trace::Writer& writer, const void* return_address) {
  Caller caller = find_caller(writer);
  if (caller.python.site != 0 || python().complete) return caller;
  const trace::Ref* known = native_sites.find(key_of(return_address));
  caller.python.site = known != nullptr ? *known : add_native_site(writer, return_address);
  return caller;
}

void watch_plain_python() {
  static constinit Adapter adapter(kPlainModules);
  adapter.learn_opcodes();
  watch_exceptions();
}

trace::Ref intern_constant(trace::Writer& writer, std::string_view text) {
  trace::Ref known = constants.get(key_of(text.data()));
  if (known == 0) constants.set(key_of(text.data()), known = intern(writer, text));
  return known;
}

void conclude_call(trace::Writer& writer, trace::CommunicatorEntry& communicator, const RecordedCall& call,
                   trace::Progress outcome) {
  writer.conclude(call.sequence, outcome);
  if (call.channel != nullptr) {
    trace::fetch_add(call.channel->finished, 1);
  } else if (outcome == trace::Progress::failed) {
    trace::store(communicator.has_failed_call, 1);
  }
}

void note_poll_in_vain(trace::Writer& writer) {
  trace::ThreadEntry* thread = calling_thread(writer);
  if (thread == nullptr) return;
  trace::store(thread->polled_wait.kind, trace::WaitKind::none);
  trace::store(thread->polled_ns, now_ns());
}

ScopedWaitForCalls::ScopedWaitForCalls(trace::Writer& writer, const Caller& caller, std::span<const RecordedCall> calls,
                                       trace::Wait wait)
    : writer_(writer),
      marked_(calls.size() > 1 && wait.kind == trace::WaitKind::call ? calls : calls.first(0)),
      wait_(caller.thread, mark_calls(writer, caller, marked_, calls, wait)) {}

ScopedWaitForCalls::~ScopedWaitForCalls() {
  for (const RecordedCall& call : marked_) writer_.conclude(call.sequence, trace::Progress::pending);
}

BlockingCall::BlockingCall(trace::Writer& writer, trace::CommunicatorEntry& communicator, trace::Record record,
                           const Caller& caller, std::int32_t tag)
    : writer_(writer),
      communicator_(communicator),
      call_(record_call(writer, communicator, record, trace::Progress::pending, tag, caller)),
      wait_(writer, caller, {&call_, 1}) {}

BlockingCall::~BlockingCall() { conclude_call(writer_, communicator_, call_, outcome_); }

}  // namespace whyhang::interpose
