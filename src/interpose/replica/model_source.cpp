// Records where the user's own code for a DDP model is, and which framework wrapped it.

#include <algorithm>
#include <vector>

#include "interpose/python/stack.h"
#include "interpose/recorder/recorder.h"
#include "interpose/replica/replica.h"
#include "trace/ddp_entries.h"

namespace whyhang::interpose {
namespace {

// The fields of Source and Line in python/_whyhang_source.py.
enum SourceField : std::uint8_t { kFramework, kForward, kLoss, kDefinitions };
enum LineField : std::uint8_t { kFile, kFunction, kNumber };

bool is_users_line(const Value& line) { return kind_in_this_job(line[kFile].text) == trace::FrameKind::user; }

trace::Ref site_of_line(trace::Writer& writer, const Value& line) {
  return site_at(writer, line[kFile].text, line[kFunction].text, static_cast<std::uint32_t>(line[kNumber].number));
}

trace::Ref first_users_site(trace::Writer& writer, const Value& candidates) {
  const auto found = std::ranges::find_if(candidates.items, is_users_line);
  return found == candidates.items.end() ? 0 : site_of_line(writer, *found);
}

}  // namespace

void Replica::record_source() const {
  const Value source = adapter_.call(AdapterFunction::describe_source);
  if (source.items.empty()) return;
  std::vector<trace::DefinitionEntry> definitions;
  for (const Value& definition : source[kDefinitions].items) {
    if (is_users_line(definition[1]))
      definitions.push_back({intern(writer_, definition[0].text), site_of_line(writer_, definition[1])});
  }
  writer_.add(trace::SourceEntry{
      .model = ref(),
      .forward = first_users_site(writer_, source[kForward]),
      .loss = first_users_site(writer_, source[kLoss]),
      .definitions =
          definitions.empty() ? 0 : writer_.ref_of(writer_.add_array<trace::DefinitionEntry>(definitions).data()),
      .framework = static_cast<trace::Framework>(source[kFramework].number)});
}

}  // namespace whyhang::interpose
