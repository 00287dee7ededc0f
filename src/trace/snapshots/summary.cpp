#include "trace/snapshots/summary.h"

#include <algorithm>
#include <optional>

#include "trace/ddp_entries.h"
#include "trace/device_entries.h"
#include "trace/host_entries.h"

namespace whyhang::trace {
namespace {

constexpr std::size_t kMaxOpenRecords = 1024;

// The members of a mesh's group are evenly spaced, and there may be thousands.
std::optional<RangeEntry> as_range(std::span<const std::uint32_t> numbers) {
  if (numbers.size() < 3) return std::nullopt;
  const RangeEntry range{numbers[0], numbers[1] - numbers[0], static_cast<std::uint32_t>(numbers.size())};
  const auto is_uneven = [&](std::uint32_t before, std::uint32_t after) { return after - before != range.step; };
  return std::ranges::adjacent_find(numbers, is_uneven) == numbers.end() ? std::optional(range) : std::nullopt;
}

}  // namespace

Summarizer::Summarizer(const Header& header, const Tables& tables, Arena& arena)
    : tables_(tables),
      is_kept_((kHeaderBytes + tables.bytes().size()) / sizeof(EntryHead), false, arena.resource()),
      waits_(arena.resource()),
      subjects_(arena.resource()),
      records_(arena.resource()),
      records_begun_(header.records_begun) {
  digest_.add(static_cast<std::uint32_t>(header.state)).add(header.exit_status).add(header.has_no_calls);
  tables.for_each([this](Ref ref, EntryKind kind) {
    keep_state(ref, kind);
    note_what_is_left_out(ref);
  });
}

// False if it was kept before, or is no entry.
bool Summarizer::keep(Ref ref) {
  if (tables_.head_at(ref).element_bytes == 0 || is_kept_[ref / sizeof(EntryHead)]) return false;
  is_kept_[ref / sizeof(EntryHead)] = true;
  return true;
}

void Summarizer::keep_site(Ref ref) {
  for (const SiteEntry* site = nullptr; (site = tables_.find<SiteEntry>(ref)) != nullptr && keep(ref);
       ref = site->caller) {
    keep(site->file);
    keep(site->function);
  }
}

void Summarizer::note_line(Ref site) {
  keep_site(site);
  if (const auto* entry = tables_.find<SiteEntry>(site)) digest_.add(entry->line).add(entry->frames_digest);
}

void Summarizer::note_wait(const Wait& wait) {
  if (wait.kind == WaitKind::none) return;
  waits_.push_back(&wait);
  digest_.add(static_cast<std::uint8_t>(wait.kind));
  note_line(wait.site);
}

void Summarizer::keep_state(Ref ref, EntryKind kind) {
  using enum EntryKind;
  constexpr std::array kKinds{notice, feature,  world,     group,    communicator, creation,   channel, thread,
                              model,  timeline, exception, activity, training,     connection, signals};
  const auto has_come = [](const SignalEntry& signal) { return signal.time_ns != 0; };
  if (std::ranges::count(kKinds, kind) == 0 ||
      (kind == signals && std::ranges::none_of(tables_.array<SignalEntry>(ref), has_come)))
    return;
  keep(ref);
  if (const auto* entry = tables_.find<NoticeEntry>(ref)) keep(entry->text);
  if (const auto* entry = tables_.find<FeatureEntry>(ref)) {
    keep(entry->name);
    keep(entry->state);
  }
  if (const auto* entry = tables_.find<GroupEntry>(ref)) {
    for (const Ref part : {entry->name, entry->description, entry->ranks}) keep(part);
  }
  if (const auto* entry = tables_.find<CommunicatorEntry>(ref)) {
    keep(entry->name);
    keep(entry->backend_name);
    keep_site(entry->graph_site);
    keep_site(entry->graph_call_site);
    digest_.add(entry->position.word).add(static_cast<std::uint8_t>(entry->state)).add(entry->error);
  }
  if (const auto* entry = tables_.find<CreationEntry>(ref); entry != nullptr && entry->progress != Progress::finished) {
    keep(entry->function);
    note_line(entry->site);
  }
  if (const auto* entry = tables_.find<ThreadEntry>(ref)) {
    for (const Wait* wait : {&entry->wait, &entry->first_failed_wait, &entry->polled_wait}) note_wait(*wait);
    is_waiting_ = is_waiting_ || entry->wait.kind != WaitKind::none;
  }
  if (const auto* entry = tables_.find<ModelEntry>(ref)) {
    keep(entry->name);
    digest_.add(entry->steps).add(static_cast<std::uint8_t>(entry->round.state)).add(entry->round.launched_buckets);
    for (const Occurrences& odd : {entry->no_sync, entry->without_backward, entry->bypassed}) digest_.add(odd.count);
  }
  if (const auto* entry = tables_.find<ExceptionEntry>(ref)) {
    keep(entry->type);
    note_line(entry->site);
  }
}

// A rank that differs in these must not pass for one of the many.
void Summarizer::note_what_is_left_out(Ref ref) {
  const auto note_text = [&](Ref text) {
    const std::span letters = tables_.array<char>(text);
    digest_.add({letters.data(), letters.size()});
  };
  for (const ShapeEntry& parameter : tables_.array<ShapeEntry>(ref)) {
    note_text(parameter.name);
    note_text(parameter.shape);
  }
  for (const ParameterEntry& parameter : tables_.array<ParameterEntry>(ref))
    digest_.add(parameter.ready_round).add(parameter.hook_round).add(parameter.used_until_step).add(parameter.starved);
  for (const OutputEntry& output : tables_.array<OutputEntry>(ref)) digest_.add(static_cast<std::uint8_t>(output.use));
  const auto* stack = tables_.find<StackEntry>(ref);
  if (stack == nullptr || stack->owner != StackOwner::communicating_thread ||
      stack->sample.records_begun != records_begun_)
    return;
  const auto users = std::ranges::find(stack->sample.frames, FrameKind::user, &StackFrame::kind);
  digest_.add(static_cast<std::uint8_t>(stack->awaited)).add(users != stack->sample.frames.end() ? users->position : 0);
}

bool Summarizer::is_unfinished(const Record& record) const {
  return trace::is_unfinished(record, tables_.find<TimelineEntry>(record.end.timeline));
}

bool Summarizer::is_awaited(const Record& record) const {
  return record.progress() == Progress::awaited || std::ranges::any_of(waits_, [&](const Wait* wait) {
           return wait->subject == record.subject && wait->index == record.position.calls();
         });
}

// The first unfinished launch on a communicator or channel holds up the later ones.
void Summarizer::add(const Record& record) {
  if (record.kind != RecordKind::call || record.progress() == Progress::rejected) return;
  Subject& subject = subjects_[record.subject];
  subject.last = record;
  const std::uint64_t launch = record.batch != 0 ? record.batch : record.sequence() + 1;
  if (subject.first_open_launch == 0 && is_unfinished(record)) subject.first_open_launch = launch;
  if ((subject.first_open_launch != launch && !is_awaited(record)) || records_.size() == kMaxOpenRecords) return;
  records_.push_back(record);
  is_waiting_ = is_waiting_ || (record.progress() != Progress::failed && is_unfinished(record));
  digest_.add(static_cast<std::uint8_t>(record.signature.operation)).add(record.signature.count);
  note_line(record.site);
}

void Summarizer::append_summary_to(Bytes& bytes) {
  for (const auto& [ref, subject] : subjects_) records_.push_back(subject.last);
  std::ranges::sort(records_, {}, &Record::stamp);
  records_.erase(std::ranges::unique(records_, {}, &Record::stamp).begin(), records_.end());
  for (const Record& record : records_) {
    keep_site(record.site);
    keep(record.function);
    keep(record.detail);
    if (const auto* module = tables_.find<ModuleEntry>(record.model); module != nullptr && keep(record.model))
      keep(module->name);
  }

  std::pmr::vector<Ref> refs(records_.get_allocator());
  Bytes entries(records_.get_allocator());
  const auto add_entry = [&](Ref ref) {
    refs.push_back(ref);
    const std::optional<RangeEntry> range = as_range(tables_.array<std::uint32_t>(ref));
    if (!range) return append(entries, tables_.entry_at(ref));
    append(entries, bytes_of_value(EntryHead{sizeof(RangeEntry), sizeof(RangeEntry), EntryKind::range}));
    append(entries, bytes_of_value(*range));
    entries.resize(padded(entries.size()));
  };
  Ref order = 0;
  tables_.for_each([&](Ref ref, EntryKind kind) {
    const Ref own_order = std::exchange(order, kind == EntryKind::order ? ref : 0);
    if (!is_kept_[ref / sizeof(EntryHead)] || kind == EntryKind::order) return;
    if (own_order != 0) add_entry(own_order);
    add_entry(ref);
  });
  append(bytes,
         bytes_of_value(SummaryHead{static_cast<std::uint32_t>(refs.size()), static_cast<std::uint32_t>(entries.size()),
                                    static_cast<std::uint32_t>(records_.size()), sizeof(Record)}));
  refs.resize(padded(refs.size() * sizeof(Ref)) / sizeof(Ref));
  append(bytes, std::as_bytes(std::span(refs)));
  append(bytes, entries);
  append(bytes, std::as_bytes(std::span(records_)));
}

}  // namespace whyhang::trace
