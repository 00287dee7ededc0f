// A sampling profile of the thread that communicates, by the user's innermost line. Beside its peers', it shows where a
// straggler loses its time. Samples reach the trace with the next call, so that of a hung process stays as it is.
#include <algorithm>
#include <map>
#include <string>
#include <unordered_map>
#include <utility>

#include "interpose/calls/threads.h"
#include "interpose/os/fork_local.h"
#include "interpose/python/other_threads.h"
#include "interpose/python/own_packages.h"
#include "interpose/watchdog/watchdog.h"
#include "trace/host_entries.h"

namespace whyhang::interpose {
namespace {

constexpr unsigned kBeatsSampledInFull = 300;  // so that a short job has enough samples too
constexpr unsigned kBeatsForEachLaterSample = 8;
constexpr std::uint32_t kSamplesBeforeHalving = 300;
constexpr std::size_t kMaxLines = 256;
constexpr std::size_t kMaxKnownFunctions = 4096;
constexpr int kDeepestProfiledFrame = 200;

using FileAndLine = std::pair<std::string, std::uint32_t>;

struct CountedLine {
  trace::SampledLineEntry* entry = nullptr;
  std::uint32_t samples = 0;
};

struct Profile {
  std::map<FileAndLine, CountedLine> lines;
  std::map<std::string, trace::Ref> files;
  std::unordered_map<const char*, bool> is_users;              // by code object
  std::unordered_map<std::uint64_t, FileAndLine> users_lines;  // by line_key
  std::uint32_t samples = 0;
  unsigned beats = 0;
  std::uint64_t records_begun = 0;
  bool has_news = false;
};
ForkLocal<Profile*> profile;

// The thread runs meanwhile, so a frame may be gone. Only the name of a source file is believed.
FileAndLine find_users_line(const char* python) {
  std::unordered_map<const char*, bool>& known = (*profile)->is_users;
  std::unordered_map<std::uint64_t, FileAndLine>& lines = (*profile)->users_lines;
  if (known.size() > kMaxKnownFunctions) known.clear();
  if (lines.size() > kMaxLines) lines.clear();
  const ScopedPageCache cache;
  auto frame = innermost_frame_of<GuardedMemory>(python);
  for (int depth = 0; frame && depth < kDeepestProfiledFrame; frame = frame.caller(), ++depth) {
    const auto place = frame.place();
    bool& is_users = known.try_emplace(place.code, true).first->second;
    if (!is_users) continue;
    const std::uint64_t key = place.line_key();
    if (const auto seen = lines.find(key); seen != lines.end()) return seen->second;
    std::string file = place.file();
    if (file.empty()) return {};
    is_users = kind_in_this_job(file) == trace::FrameKind::user && file.ends_with(".py");
    if (is_users) return lines[key] = {std::move(file), place.line()};
  }
  return {};
}

void take_sample(Profile& own) {
  const auto is_alive = [](const KnownThread& thread) {
    const trace::ThreadEntry* entry = trace::load(thread.entry);
    return entry != nullptr && trace::load(entry->id) != 0 && thread.python != nullptr;
  };
  const std::span<const KnownThread> threads = known_threads();
  const auto thread = std::ranges::find_if(threads, is_alive);
  if (thread == threads.end()) return;
  FileAndLine line;
  if (trace::load(thread->entry->wait.kind) == trace::WaitKind::none) line = find_users_line(thread->python);
  if (own.lines.size() >= kMaxLines && !own.lines.contains(line)) line = {};
  ++own.lines[line].samples;
  own.has_news = true;
  if (++own.samples < kSamplesBeforeHalving) return;
  own.samples /= 2;
  for (auto& [place, counted] : own.lines) counted.samples /= 2;
}

void publish_lines(trace::Writer& writer, Profile& own) {
  for (auto& [place, counted] : own.lines) {
    if (counted.entry == nullptr) {
      const auto [file, is_new] = own.files.try_emplace(place.first);
      if (is_new) file->second = writer.add_text(place.first);
      counted.entry = &writer.add(trace::SampledLineEntry{.file = file->second, .line = place.second});
    }
    trace::store(counted.entry->samples, counted.samples);
  }
}

}  // namespace

void sample_line_if_due(trace::Writer& writer) {
  const std::uint64_t records = trace::load(writer.header().records_begun);
  if (records == 0) return;
  if (*profile == nullptr) *profile = new Profile;
  Profile& own = **profile;
  ++own.beats;
  // At random, since steps of one length would otherwise meet the same line each time.
  const bool is_due =
      own.beats <= kBeatsSampledInFull || (trace::Hash().add(own.beats).value() >> 32U) % kBeatsForEachLaterSample == 0;
  if (std::exchange(own.records_begun, records) != records && std::exchange(own.has_news, false))
    publish_lines(writer, own);
  if (is_due) take_sample(own);
}

}  // namespace whyhang::interpose
