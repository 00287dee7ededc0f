#include "attach/to_trace/trace_draft.h"

#include <algorithm>
#include <ranges>
#include "inspect/torch_functions.h"
#include "trace/frame_origin.h"

namespace whyhang::attach {
namespace {

trace::Header with_room(trace::Header header, std::size_t records) {
  constexpr std::uint32_t kTablesBytes = 256 << 20;  // only the pages that are written take memory
  const trace::Header sized = trace::make_header(kTablesBytes, records);
  std::memcpy(static_cast<void*>(&header), &sized, offsetof(trace::Header, pid));
  return header;
}

std::byte* allocate_zeros(std::size_t bytes) {
  void* memory = std::calloc(bytes, 1);
  if (memory == nullptr) throw std::bad_alloc();
  return static_cast<std::byte*>(memory);
}

std::byte* aligned_for_header(std::byte* memory) {
  return memory + (-reinterpret_cast<std::uintptr_t>(memory) % alignof(trace::Header));
}

}  // namespace

TraceDraft::TraceDraft(const trace::Header& header, std::size_t records)
    : memory_(allocate_zeros(with_room(header, records).file_bytes() + alignof(trace::Header)), std::free),
      writer_(aligned_for_header(memory_.get()), with_room(header, records)) {}

trace::Ref TraceDraft::text(const std::string& text) {
  const auto [known, is_new] = texts_.try_emplace(text);
  if (is_new) known->second = writer_.add_text(text);
  return known->second;
}

trace::Ref TraceDraft::jumps(const CodeObject& code) {
  const auto [known, is_new] = jumps_.try_emplace(&code);
  if (is_new) known->second = add_all(code.jumps);
  return known->second;
}

trace::Ref TraceDraft::site(const PythonFrames& frames) {
  const auto [known, is_new] = sites_.try_emplace(key_of(frames));
  if (!is_new) return known->second;
  const bool has_users =
      std::ranges::any_of(frames, [](const PythonFrame& frame) { return frame.code->kind == trace::FrameKind::user; });
  std::vector<const PythonFrame*> shown;
  for (const PythonFrame& frame : frames) {
    if (frame.code->kind == (has_users ? trace::FrameKind::user : trace::FrameKind::package) &&
        shown.size() < (has_users ? trace::kUserFramesKept : 1))
      shown.push_back(&frame);
  }
  std::vector<trace::FrameEntry> whole;
  for (const PythonFrame& frame : frames) {
    const CodeObject& code = *frame.code;
    if (!whole.empty() || !inspect::only_makes_the_call(code.file))
      whole.push_back({text(code.file), text(code.function), jumps(code), frame.line, frame.offset, code.kind});
  }
  std::ranges::reverse(whole);
  trace::Ref site = 0;
  for (const PythonFrame* frame : std::views::reverse(shown)) {
    trace::SiteEntry entry{
        text(frame->code->file), text(frame->code->function), frame->line, site, jumps(*frame->code), frame->offset};
    if (frame == shown.front()) {
      entry.frames = add_all(whole);
      entry.frames_digest = key_of({frames.end() - std::ssize(whole), frames.end()});
    }
    site = add(entry);
  }
  return known->second = site;
}

std::string TraceDraft::finish() const {
  trace::Header cut = header();
  const std::string_view all(reinterpret_cast<const char*>(writer_.memory()), cut.file_bytes());
  const std::string_view ring = all.substr(cut.ring_offset);
  cut.tables_bytes = cut.tables_used;
  cut.ring_offset = cut.tables_offset + cut.tables_used;
  std::string bytes = std::string(all.substr(0, cut.ring_offset)).append(ring);
  std::memcpy(bytes.data(), &cut, sizeof cut);
  return bytes;
}

}  // namespace whyhang::attach
