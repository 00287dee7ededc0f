#include "monitor/history_requests.h"

#include <algorithm>
#include <bit>

#include "trace/snapshots/requests.h"

namespace whyhang {

using namespace std::chrono_literals;

bool HistoryRequests::Inquiry::goes_on(bool is_in_doubt, Clock::duration length, Clock::time_point now) {
  if (now < until) return true;
  if (!is_in_doubt && now >= next) rest = {};
  if (!is_in_doubt || now < next) return false;
  rest = std::max<Clock::duration>(30min, 2 * rest);
  until = now + length;
  next = now + rest;
  return true;
}

// Hosts tell of one index at different times, so the milestones of a few minutes are kept.
bool HistoryRequests::do_digests_differ(const JobFiles& files, Clock::time_point now) {
  while (!digests_.empty() && now - digests_.front().first > 150s) digests_.pop_front();
  auto& latest = digests_.emplace_back(now, std::unordered_map<std::uint64_t, std::uint32_t>{}).second;
  const trace::HostFile* host = nullptr;
  bool differ = false;
  for (const TraceLocation& location : files) {
    if (std::exchange(host, location.host()) == host || host == nullptr) continue;
    for (const trace::Milestone& milestone : host->counters().milestones) {
      const auto key = std::bit_cast<std::uint64_t>(milestone.key);
      latest.try_emplace(key, milestone.digest);
      for (const auto& [time, digests] : digests_) {
        const auto other = digests.find(key);
        differ = differ || (other != digests.end() && other->second != milestone.digest);
      }
    }
  }
  return differ;
}

// The late rank is the one that does not wait.
bool HistoryRequests::is_one_rank_always_late(const JobFiles& files) {
  constexpr std::uint8_t kShareWorthALook = 20;
  std::vector<std::pair<std::uint8_t, std::uint64_t>> shares;
  for (const TraceLocation& location : files) {
    if (location.host() == nullptr || location.host()->counters().shares.empty()) continue;
    const std::uint8_t share = location.host()->counters().shares[location.slot()];
    if (share != trace::kUnknownShare) shares.emplace_back(share, location.key());
  }
  std::ranges::sort(shares);
  const std::uint8_t typical = shares.empty() ? 0 : shares[shares.size() / 2].first;
  std::vector<std::uint64_t> late;
  for (const auto& [share, key] : shares) {
    if (typical >= kShareWorthALook && share <= typical / 2) late.push_back(key);
  }
  std::ranges::sort(late);
  std::swap(late, late_);
  return std::ranges::any_of(late, [&](std::uint64_t key) { return std::ranges::binary_search(late_, key); });
}

bool HistoryRequests::update(const Job& job, const JobFiles& files, bool has_alarm, Clock::time_point now) {
  const auto is_outdated = [](const Process& process) { return process.outdated_for.has_value(); };
  if (std::ranges::none_of(job.processes, is_outdated)) return false;
  if (when_ == When::hosts_disagree && now >= next_comparison_) {
    next_comparison_ = now + 55s;
    const bool has_mismatch = mismatch_.goes_on(do_digests_differ(files, now), 1min, now);
    is_inquiring_ = straggler_.goes_on(is_one_rank_always_late(files), 4min, now) || has_mismatch;
  }
  const bool is_wanted = alarm_.goes_on(has_alarm, 2min, now) || is_inquiring_ || when_ == When::always;
  if (now < next_request_ || !is_wanted) return false;
  next_request_ = now + (when_ == When::always ? 5s : 55s);
  trace::write_request((files.front().file().parent_path() / trace::kRequestFile).c_str());
  return true;
}

}  // namespace whyhang
