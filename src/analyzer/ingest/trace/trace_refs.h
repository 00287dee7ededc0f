// Turns the Refs of one trace into the Job's texts and sites.
#pragma once

#include <filesystem>
#include <map>
#include <string_view>
#include <unordered_map>
#include <unordered_set>

#include "analyzer/ingest/io/limits.h"
#include "analyzer/model/flat_map.h"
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

// Interns for one thread. All ranks have much the same texts and sites, so it seldom needs the Job and its lock.
class JobReader {
 public:
  explicit JobReader(Job& job) : job_(&job) {}

  Job& job() const { return *job_; }
  std::string_view text(std::string_view text) {
    const auto known = texts_.find(text);
    return known != texts_.end() ? *known : *texts_.insert(job_->keep(text)).first;
  }
  // Both are interned.
  std::string_view path(std::string_view directory, std::string_view file) {
    const auto [known, is_new] = paths_.try_emplace({directory.data(), file.data()}, file);
    if (is_new && !file.starts_with('<'))
      known->second = job_->keep((std::filesystem::path(directory) / file).lexically_normal().string());
    return known->second;
  }
  // Its texts are interned.
  const Site* site(const Site& site) {
    const auto [known, is_new] = sites_.try_emplace({site.line, site.caller, site.file.data(), site.function.data()});
    if (is_new) known->second = job_->keep(site);
    return known->second;
  }
  using Members = std::shared_ptr<const std::vector<GlobalRank>>;
  const Members& members(const trace::RangeEntry& range) {
    const auto [known, is_new] = ranges_.try_emplace(range);
    if (is_new) known->second = job_->keep_range(range);
    return known->second;
  }

  std::set<std::string> notices;

 private:
  Job* job_;
  std::unordered_set<std::string_view> texts_;
  std::map<std::pair<const char*, const char*>, std::string_view> paths_;
  std::map<std::tuple<std::uint32_t, const Site*, const char*, const char*>, const Site*> sites_;
  std::unordered_map<trace::RangeEntry, Members, HashOfRange> ranges_;
};

class TraceRefs {
 public:
  TraceRefs(const trace::Trace& trace, JobReader& reader)
      : trace_(trace),
        reader_(reader),
        job_(reader.job()),
        directory_(reader.text(trace::text_of(trace.header().working_directory))) {
    for (const auto& [ref, entry] : trace.all<trace::SiteEntry>()) {
      if (trace.has<trace::FrameEntry>(entry.frames)) read_stack(ref, entry);
      if (entry.function == 0 && entry.line == 0 && entry.offset != 0) {
        sites_[ref] = find_native_site(trace.text(entry.file), entry.offset, trace.header().started_unix_time_ns, job_);
        continue;
      }
      const Site* kept = reader.site(
          {reader.path(directory_, text(entry.file)), text(entry.function), entry.line, site(entry.caller)});
      sites_[ref] = kept;
      if (!trace.has<trace::JumpEntry>(entry.jumps) || kept->jumps != nullptr) continue;
      kept->jumps = jumps(entry.jumps);
      kept->offset = entry.offset;
    }
  }

  Job& job() const { return job_; }
  JobReader& reader() const { return reader_; }
  std::string_view path(std::string_view file) const { return reader_.path(directory_, reader_.text(file)); }

  const trace::Trace& trace() const { return trace_; }
  const Site* site(trace::Ref ref) const { return value_at(sites_, ref); }
  const CodeStack* stack(trace::Ref site) const { return value_at(stacks_, site); }
  std::string_view text(trace::Ref ref) {
    const auto [known, is_new] = texts_.try_emplace(ref);
    if (is_new) known->second = reader_.text(trace_.text(ref));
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
  JobReader& reader_;
  Job& job_;
  std::string_view directory_;
  FlatMap<trace::Ref, const Site*> sites_;
  FlatMap<trace::Ref, const CodeStack*> stacks_;
  FlatMap<trace::Ref, std::string_view> texts_;
  FlatMap<trace::Ref, const Jumps*> jumps_;
};

}  // namespace whyhang
