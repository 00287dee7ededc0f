#include "interpose/nccl/grouped_creations.h"

#include <memory>
#include <utility>
#include <vector>

#include "interpose/calls/creation.h"
#include "interpose/nccl/operations.h"
#include "interpose/recorder/recorder.h"

namespace whyhang::interpose::nccl {
namespace {

struct GroupedCreations {
  std::vector<std::uint64_t> occurrence_keys;
  std::vector<trace::CreationEntry*> creations;
  std::vector<trace::CommunicatorEntry*> communicators;
};
[[gnu::tls_model("initial-exec")]] constinit thread_local GroupedCreations* grouped_creations = nullptr;

GroupedCreations& creations_of_group() {
  if (grouped_creations == nullptr) grouped_creations = new GroupedCreations;
  return *grouped_creations;
}

}  // namespace

void undo_with_group(std::uint64_t occurrence_key) {
  if (is_in_group()) creations_of_group().occurrence_keys.push_back(occurrence_key);
}

void undo_with_group(trace::CreationEntry& creation) {
  if (is_in_group()) creations_of_group().creations.push_back(&creation);
}

void undo_with_group(trace::CommunicatorEntry& communicator) {
  if (is_in_group()) creations_of_group().communicators.push_back(&communicator);
}

void settle_grouped_creations(bool is_void) {
  const std::unique_ptr<GroupedCreations> group(std::exchange(grouped_creations, nullptr));
  const trace::Writer* writer = group != nullptr && is_void ? recorder() : nullptr;
  if (writer == nullptr) return;
  for (const std::uint64_t key : group->occurrence_keys) withdraw_occurrence(key);
  for (trace::CreationEntry* creation : group->creations) reject_creation(*creation);
  // The next attempt takes its identity.
  for (trace::CommunicatorEntry* entry : group->communicators) {
    trace::store(entry->state, trace::CommunicatorState::closed);
    trace::store(entry->identity,
                 trace::Hash().add(entry->identity).add(entry->rank).add(writer->ref_of(entry)).value());
  }
}

}  // namespace whyhang::interpose::nccl
