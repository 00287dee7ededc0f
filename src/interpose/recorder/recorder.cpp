#include "interpose/recorder/recorder.h"

#include <string>

#include "interpose/os/fixed_map.h"
#include "interpose/os/fork_local.h"
#include "interpose/recorder/mapping_guard.h"
#include "interpose/recorder/table_space.h"
#include "trace/entries.h"

namespace whyhang::interpose {
namespace {

struct State {
  trace::Writer* writer;
  void (*refresher)(Refresh);
  bool said_why_stopped;
  FixedMap<bool, 256> notices;
};
ForkLocal<State> state;
EntryCache<trace::Ref, 32768> texts;

[[gnu::cold]] void say_why_stopped(std::string_view reason) {
  bool said = false;
  if (trace::load(state->said_why_stopped) || !trace::compare_exchange(state->said_why_stopped, said, true)) return;
  try {
    say("not recording this process: " + std::string(reason) + "; the job goes on");
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): the trace still says that it gave up
  }
}

[[gnu::cold, gnu::noinline]] trace::Writer* say_why_trace_gave_up() {
  say_why_stopped(is_mapping_lost() ? "its trace was truncated, or the disk under it is full or has failed"
                                    : "the trace's tables are full");
  return nullptr;
}

}  // namespace

trace::Writer* recorder() {
  trace::Writer* writer = trace::load(state->writer);
  if (writer != nullptr && trace::load(writer->header().state) == trace::ProcessState::gave_up) [[unlikely]]
    return say_why_trace_gave_up();
  return writer;
}

trace::Writer* opened_trace() { return trace::load(state->writer); }
void set_opened_trace(trace::Writer& writer) { trace::store(state->writer, &writer); }

void stop_recording(std::string_view reason) {
  say_why_stopped(reason);
  if (trace::Writer* writer = recorder()) trace::store(writer->header().state, trace::ProcessState::gave_up);
}

void set_refresher(void (*refresh)(Refresh)) { trace::store(state->refresher, refresh); }

void refresh_trace(Refresh occasion) {
  if (auto* refresh = trace::load(state->refresher)) refresh(occasion);
}

[[gnu::cold, gnu::noinline]] void record_notice(std::string_view text) {
  trace::Writer* writer = recorder();
  const std::uint64_t key = trace::Hash().add(text).value();
  if (writer != nullptr && !state->notices.get(key) && state->notices.set(key, true))
    writer->add(trace::NoticeEntry{writer->add_text(text)});
}

void record_feature(std::string_view name, bool works, std::string_view how) {
  if (trace::Writer* writer = recorder())
    writer->add(trace::FeatureEntry{intern(*writer, name), intern(*writer, how), works});
}

trace::Ref intern(trace::Writer& writer, std::string_view text) {
  const std::uint64_t key = trace::Hash().add(text).value();
  trace::Ref ref = texts.get(key);
  if (ref == 0) texts.set(key, ref = writer.add_text(text));
  return ref;
}

}  // namespace whyhang::interpose
