#include "interpose/recorder/table_space.h"

#include <new>

#include "interpose/os/unnoticed.h"
#include "interpose/recorder/recorder.h"
#include "trace/recycler.h"

namespace whyhang::interpose {
namespace {

ForkLocal<trace::Recycler*> recycler_of_trace;

// Null for a trace that has given up, or that is the parent's of a forked child.
trace::Recycler* recycler_of(trace::Writer& writer) {
  if (&writer != recorder()) return nullptr;
  trace::Recycler* known = trace::load(*recycler_of_trace);
  if (known != nullptr) return known;
  auto* made = new trace::Recycler(writer);
  if (trace::compare_exchange(*recycler_of_trace, known, made)) return made;
  delete made;
  return known;
}

}  // namespace

void make_room(trace::Writer& writer) {
  const Unnoticed unnoticed;
  try {
    if (trace::Recycler* recycler = recycler_of(writer); recycler != nullptr && recycler->sweep_if_due())
      EntryCacheBase::empty_all();
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): nothing has changed, and the next call tries again
  }
}

bool make_room_for(trace::Writer& writer, std::size_t bytes) {
  constexpr std::uint32_t kPartKeptFree = 8;
  make_room(writer);
  const trace::Recycler* recycler = recycler_of(writer);
  return recycler != nullptr && bytes + (writer.header().tables_bytes / kPartKeptFree) <= recycler->free_bytes();
}

void retire(trace::Writer& writer, trace::Ref ref) {
  if (trace::Recycler* recycler = recycler_of(writer)) recycler->retire(ref);
}

}  // namespace whyhang::interpose
