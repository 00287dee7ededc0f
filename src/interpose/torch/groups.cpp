#include "interpose/torch/groups.h"

#include "interpose/core/recorder.h"
#include "interpose/torch/abi.h"
#include "interpose/torch/adapter.h"
#include "interpose/torch/hooks.h"
#include "trace/entries.h"

namespace whyhang::interpose::torch {
namespace {

[[gnu::tls_model("initial-exec")]] constinit thread_local Group latest{};

}  // namespace

Group latest_group() { return latest; }

void construct_backend(void (*real)(void*, int, int), void* backend, int rank, int size) {
  real(backend, rank, size);
  latest = {};
  enum Field : std::uint8_t { kName, kDescription, kRanks, kIsFake };
  const Value group = call_adapter(AdapterFunction::describe_group);
  trace::Writer* writer = group[kIsFake].number != 0 ? nullptr : start_recording();
  if (writer == nullptr) return;
  if (count_occurrence(trace::Hash().add("torch hooks").value()) == 0) record_missing_torch_hooks();
  if (group.items.empty()) return;

  const std::vector<std::uint32_t> ranks = group[kRanks].numbers();
  if (ranks.empty()) {  // the default group, which knows better than the launcher's variables
    trace::store(writer->header().rank, rank);
    trace::store(writer->header().world_size, size);
  }
  trace::Hash key = trace::Hash().add(group[kName].text).add(size);
  for (const std::uint32_t member : ranks) key.add(member);
  const trace::GroupEntry entry{intern(*writer, group[kName].text), intern(*writer, group[kDescription].text),
                                writer->add_numbers(ranks)};
  latest = {writer->ref_of(&writer->add(entry)), key.value()};
}

}  // namespace whyhang::interpose::torch
