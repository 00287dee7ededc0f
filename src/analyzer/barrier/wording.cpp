#include "analyzer/barrier/wording.h"

#include <fmt/format.h>

#include <algorithm>
#include <filesystem>
#include <limits>

#include "analyzer/barrier/read/ptx_lexer.h"
#include "analyzer/source/source_lines.h"

namespace whyhang::barrier {
namespace {

constexpr std::size_t kLongestName = 80;
constexpr std::size_t kMaxCallers = 2;

bool is_toolkit_header(std::string_view file) {
  constexpr std::array<std::string_view, 14> kSigns{
      "/usr/include/", "/usr/local/cuda", "-linux/include/", "/include/crt/",    "/include/cuda",
      "/include/sm_",  "/include/cub/",   "/include/cccl/",  "/include/sycl/",   "/include/cooperative_groups",
      "/include/c++/", "/lib/clang/",     "/include/CL/",    "/triton/language/"};
  return std::ranges::any_of(kSigns, [&](std::string_view sign) { return file.find(sign) != std::string_view::npos; });
}

}  // namespace

std::string outline_of(std::string_view name) {
  if (name.starts_with("void ")) name.remove_prefix(5);
  std::string text;
  int depth = 0;
  for (const char c : name) {
    if (c == '>' || c == ')') depth = std::max(0, depth - 1);
    if (depth == 0) text += c;
    if ((c == '<' || c == '(') && depth++ == 0) text += "...";
  }
  if (text.ends_with("(...)") && text.size() > 5) text.resize(text.size() - 5);
  return text;
}

std::string short_name(std::string_view name) {
  if (name.starts_with("void ")) name.remove_prefix(5);
  if (name.size() <= kLongestName / 2 && !name.ends_with(')')) return std::string(name);
  const std::string text = outline_of(name);
  return text.size() <= kLongestName ? text : "..." + text.substr(text.size() - kLongestName);
}

std::string Wording::threads(std::uint32_t count, std::string_view verb) const {
  return fmt::format("{} {}{} {}{}", count, thread(), count == 1 ? "" : "s", verb, count == 1 ? "s" : "");
}

void Wording::add(Location location) {
  const bool is_shown = std::ranges::any_of(finding.locations, [&](const Location& other) {
    return other.line == location.line && other.file == location.file && other.label == location.label;
  });
  if (!is_shown && finding.locations.size() < kMaxLocations) finding.locations.push_back(std::move(location));
}

std::string Wording::locate(PlaceId id, Role role, const std::string& label) {
  const std::vector<Place>& places = subject_.places;
  std::vector<const Place*> frames;
  for (PlaceId at = id; at != kNowhere; at = places[at].caller) {
    if (!places[at].file.empty()) frames.push_back(&places[at]);
  }
  if (frames.empty()) return locate_in_text(places[id], role, label);
  const auto is_toolkit = [](const Place* frame) { return is_toolkit_header(frame->file); };
  if (std::ranges::all_of(frames, is_toolkit))
    frames = {frames[std::min<std::size_t>(1, frames.size() - 1)]};
  else
    std::erase_if(frames, is_toolkit);
  for (std::size_t index = 0; index < std::min(frames.size(), kMaxCallers + 1) && !label.empty(); ++index) {
    add({.file = std::filesystem::path(frames[index]->file).lexically_normal(),
         .line = frames[index]->line,
         .role = index == 0 ? role : Role::caller,
         .label = index == 0 ? label : "called from here"});
  }
  return fmt::format(" at {}:{}", std::filesystem::path(frames[0]->file).filename().string(), frames[0]->line);
}

std::string Wording::locate_in_text(const Place& place, Role role, const std::string& label) {
  lacks_lines_ = true;
  if (place.text_offset == 0) return "";
  if (kernel_.is_machine_code) return fmt::format(" at offset {:#x}", place.text_offset);
  const std::uint32_t line = line_at(kernel_.text, place.text_offset);
  if (!subject_.ptx_file.empty() && !label.empty())
    add({.file = subject_.ptx_file, .line = line, .role = role, .label = label});
  return fmt::format(" at PTX line {}", line);
}

Finding Wording::finish() {
  if (!subject_.provenance.empty()) finding.details.push_back(subject_.provenance);
  if (lacks_lines_)
    finding.help += is_cuda() ? "; build with -lineinfo to see source lines" : "; build with -g to see source lines";
  quote_source(finding, std::numeric_limits<std::uint64_t>::max());
  return std::move(finding);
}

}  // namespace whyhang::barrier
