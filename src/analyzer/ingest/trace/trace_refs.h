// Turns the Refs of one trace into the Job's texts and sites.
#pragma once

#include <filesystem>
#include <string_view>
#include <unordered_map>

#include "analyzer/ingest/io/limits.h"
#include "analyzer/model/job.h"
#include "analyzer/source/native_symbols.h"
#include "trace/reader.h"

namespace whyhang {

// The value for a key, or the empty one: a Ref in a damaged trace may name anything.
template <typename Map>
typename Map::mapped_type value_at(const Map& map, const typename Map::key_type& key) {
  const auto found = map.find(key);
  return found == map.end() ? typename Map::mapped_type{} : found->second;
}

// A trace holds what the job's environment and arguments said, which may be anything. Past the limit it is unknown.
inline std::int32_t plausible_size(std::int32_t size) { return size >= 0 && size <= kMaxRanks ? size : 0; }
inline std::int32_t plausible_rank(std::int32_t rank) { return rank >= 0 && rank < kMaxRanks ? rank : trace::kNoRank; }

inline Seconds age_of(const trace::Header& header, std::uint64_t time_ns) {
  const std::uint64_t since = std::max(time_ns, header.resumed_ns);
  return since >= header.heartbeat_ns ? 0 : static_cast<Seconds>(header.heartbeat_ns - since) / 1e9;
}

class TraceRefs {
 public:
  TraceRefs(const trace::Trace& trace, Job& job) : trace_(trace), job_(job) {
    for (const auto& [ref, entry] : trace.all<trace::SiteEntry>()) {
      if (entry.frames != 0) read_stack(ref, entry);
      if (entry.function == 0 && entry.line == 0 && entry.offset != 0) {
        sites_[ref] = find_native_site(trace.text(entry.file), entry.offset, trace.header().started_unix_time_ns, job);
        continue;
      }
      const Site* kept = sites_[ref] =
          job.keep(Site{path(trace.text(entry.file)), text(entry.function), entry.line, site(entry.caller)});
      if (kept->jumps != nullptr || entry.jumps == 0) continue;
      kept->jumps = jumps(entry.jumps);
      kept->offset = entry.offset;
    }
  }

  Job& job() const { return job_; }
  std::string_view path(std::string_view file) const {
    const std::filesystem::path directory(trace::text_of(trace_.header().working_directory));
    return file.starts_with('<') ? job_.keep(file) : job_.keep((directory / file).lexically_normal().string());
  }

  const trace::Trace& trace() const { return trace_; }
  const Site* site(trace::Ref ref) const { return value_at(sites_, ref); }
  const CodeStack* stack(trace::Ref site) const { return value_at(stacks_, site); }
  std::string_view text(trace::Ref ref) {
    const auto [known, is_new] = texts_.try_emplace(ref);
    if (is_new) known->second = job_.keep(trace_.text(ref));
    return known->second;
  }

 private:
  // All ranks have much the same stacks, so only the first reads each.
  void read_stack(trace::Ref site, const trace::SiteEntry& entry) {
    CodeStack& stack = job_.stack_with_digest(entry.frames_digest);
    for (const auto& frame :
         stack.empty() ? trace_.array<trace::FrameEntry>(entry.frames) : std::vector<trace::FrameEntry>{})
      stack.push_back({path(trace_.text(frame.file)), text(frame.function), jumps(frame.jumps), frame.line,
                       frame.offset, frame.kind});
    if (!stack.empty()) stacks_[site] = &stack;
  }

  const Jumps* jumps(trace::Ref ref) {
    const auto [known, is_new] = jumps_.try_emplace(ref);
    if (!is_new) return known->second;
    Jumps read;
    for (const trace::JumpEntry& jump : trace_.array<trace::JumpEntry>(ref))
      read.push_back({jump.offset, jump.end, jump.target, jump.line, jump.kind});
    return known->second = read.empty() ? nullptr : job_.keep_jumps(std::move(read));
  }

  const trace::Trace& trace_;
  Job& job_;
  std::unordered_map<trace::Ref, const Site*> sites_;
  std::unordered_map<trace::Ref, const CodeStack*> stacks_;
  std::unordered_map<trace::Ref, std::string_view> texts_;
  std::unordered_map<trace::Ref, const Jumps*> jumps_;
};

}  // namespace whyhang
