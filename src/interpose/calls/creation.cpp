#include "interpose/calls/creation.h"

#include "interpose/recorder/recorder.h"
#include "interpose/recorder/table_space.h"

namespace whyhang::interpose {
namespace {

std::uint64_t key_of_count(const trace::CreationEntry& entry) {
  return trace::Hash().add("creation").add(entry.key).value();
}

trace::CreationEntry& add_creation(trace::Writer& writer, trace::CreationEntry entry) {
  make_room(writer);
  if (entry.kind == trace::CreationKind::group) find_own_packages();
  if (entry.key != 0) entry.ordinal = count_occurrence(key_of_count(entry)) + 1;
  const Caller caller = find_caller(writer);
  entry.site = caller.python.site;
  if (caller.python.function != 0) entry.function = caller.python.function;
  entry.progress = trace::Progress::pending;
  entry.thread = caller.slot();
  return writer.add(entry);
}

}  // namespace

ScopedCreation::ScopedCreation(trace::Writer& writer, trace::CreationEntry entry, trace::Wait wait)
    : entry_(add_creation(writer, entry)),
      wait_(writer, {.subject = writer.ref_of(&entry_),
                     .has_timeout = wait.has_timeout,
                     .kind = trace::WaitKind::creation,
                     .may_be_caught = wait.may_be_caught}) {}

void reject_creation(trace::CreationEntry& entry) {
  if (entry.progress != trace::Progress::rejected && entry.ordinal != 0) withdraw_occurrence(key_of_count(entry));
  trace::store(entry.progress, trace::Progress::rejected);
}

ScopedCreation::~ScopedCreation() {
  if (entry_.progress == trace::Progress::pending) conclude(trace::Progress::failed);
}

void ScopedCreation::set_key(std::uint64_t key) {
  entry_.ordinal = count_occurrence(key_of_count({.key = key})) + 1;
  trace::store(entry_.key, key);
}

void ScopedCreation::conclude(trace::Progress outcome) {
  if (outcome == trace::Progress::rejected) reject_creation(entry_);
  trace::store(entry_.progress, outcome);
  if (outcome != trace::Progress::failed) wait_.succeeded();
}

}  // namespace whyhang::interpose
