#include "interpose/torch/groups.h"

#include <utility>

#include "interpose/core/fixed_map.h"
#include "interpose/core/fork_local.h"
#include "interpose/core/python_exceptions.h"
#include "interpose/core/python_stack.h"
#include "interpose/core/recorder.h"
#include "interpose/core/threads.h"
#include "interpose/torch/abi.h"
#include "interpose/torch/adapter.h"
#include "interpose/torch/fsdp.h"
#include "interpose/torch/hooks.h"
#include "trace/entries.h"

namespace whyhang::interpose::torch {
namespace {

[[gnu::tls_model("initial-exec")]] constinit thread_local Group latest{};

struct Groups {
  FixedMap<Group, 4096> by_name;
  trace::Ref announced;
};
ForkLocal<Groups> groups;

// The default group knows better than the launcher's variables.
void take_rank_from_default_group(trace::Writer& writer, std::int32_t rank, std::int32_t size) {
  trace::store(writer.header().rank, rank);
  trace::store(writer.header().world_size, size);
}

}  // namespace

Group group_named(std::string_view name) { return groups->by_name.get(trace::Hash().add(name).value()); }

trace::Ref announce_default_group(trace::Writer& writer, std::int32_t rank, std::int32_t size) {
  take_rank_from_default_group(writer, rank, size);
  if (groups->announced == 0) {  // a second attempt is still the same group
    groups->announced = writer.ref_of(&writer.add(
        trace::GroupEntry{intern(writer, "0"), intern(writer, "default_pg"), 0, find_caller(writer).python.site}));
  }
  return groups->announced;
}

Group latest_group() { return latest; }

void construct_backend(void (*real)(void*, int, int), void* backend, int rank, int size) {
  real(backend, rank, size);
  latest = {};
  enum Field : std::uint8_t { kName, kDescription, kRanks, kIsFake };
  const Value group = call_adapter(AdapterFunction::describe_group);
  trace::Writer* writer = group[kIsFake].number != 0 ? nullptr : start_recording();
  if (writer == nullptr) return;
  record_missing_torch_hooks();
  watch_exceptions();
  set_module_finder(find_sharded_module);
  if (group.items.empty()) {
    if (is_called_from("/distributed/distributed_c10d.py"))
      record_notice("the names and members of process groups are not seen in this version of PyTorch");
    return;
  }

  const std::vector<std::uint32_t> ranks = group[kRanks].numbers();
  if (ranks.empty()) take_rank_from_default_group(*writer, rank, size);
  trace::Hash key = trace::Hash().add(group[kName].text).add(size);
  for (const std::uint32_t member : ranks) key.add(member);
  trace::Ref entry = ranks.empty() ? std::exchange(groups->announced, 0) : 0;
  if (entry == 0) {
    entry = writer->ref_of(
        &writer->add(trace::GroupEntry{intern(*writer, group[kName].text), intern(*writer, group[kDescription].text),
                                       writer->add_numbers(ranks), find_caller(*writer).python.site}));
  }
  latest = {entry, key.value(), rank, size};
  if (creation_awaiting_group != nullptr) creation_awaiting_group->set_group(entry);
  groups->by_name.set(trace::Hash().add(group[kName].text).value(), latest);
}

}  // namespace whyhang::interpose::torch
