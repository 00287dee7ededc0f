// NCCL changes this layout between releases, so lines are known by their wording.
#include <algorithm>
#include <array>
#include <utility>

#include "analyzer/ingest/logs/ras_report.h"

namespace whyhang {
namespace {

// "... process 483072 on node 172.16.64.210"
void read_ras_process(Cursor text, RasMember& member) {
  if (!text.has(" on node ")) return;
  member.pid = static_cast<std::uint32_t>(text.after("rocess ").number().value_or(0));
  member.host = text.after(" on node ").word();
}

// As ncclResult_t.
std::uint8_t ras_error_in(Cursor text) {
  constexpr std::array kNames{"Unhandled CUDA", "System", "Internal", "Invalid argument", "Invalid usage", "Remote"};
  const auto* found = std::ranges::find_if(kNames, [&](const char* name) { return text.after("reported").take(name); });
  return found == kNames.end() ? 0 : static_cast<std::uint8_t>(found - kNames.begin() + 1);
}

bool is_ras_status(std::string_view word) {
  constexpr std::array kStatuses{"INIT", "RUNNING", "FINALIZE", "ABORT", "NOCOMM", "UNKNOWN"};
  return std::ranges::count(kStatuses, word) != 0;
}

std::vector<std::string_view> words_of_row(Cursor text) {
  std::vector<std::string_view> words;
  for (std::string_view word = text.word(); !word.empty(); word = text.word()) words.push_back(word);
  return words;
}

}  // namespace

void RasText::add_line(std::string_view line) {
  const Cursor text(line);
  const bool begins_table = text.has("per comm") && text.has("in group");
  if (text.has("Job summary") || (begins_table && (reports_.empty() || !group_sizes_.empty()))) {
    close_tally();
    group_sizes_.clear();
    communicator_ = nullptr;
    listing_.reset();
    reports_.emplace_back();
  }
  if (reports_.empty() && (text.has("Missing communicator data") || text.has("considered dead (unreachable") ||
                           (text.has("#") && (text.has(") INCOMPLETE") || text.has(") MISMATCH")))))
    reports_.emplace_back();
  if (reports_.empty()) return;
  RasReport& report = reports_.back();

  const std::vector<std::string_view> words = words_of_row(text);
  if (std::exchange(awaits_totals_, words.size() > 1 && words.back() == "(total)") && !words.empty())
    report.world_size = std::max(report.world_size, Cursor(words.back()).rank().value_or(0));
  // "0  1  4  7-8  32  32  RUNNING  INCOMPLETE": the last numbers are the size of each communicator, and the
  // distinct ranks in all of them.
  const auto status = std::ranges::find_if(words.rbegin(), words.rend(),
                                           [](std::string_view word) { return Cursor(word).number().has_value(); });
  if (words.rend() - status >= 6 && status != words.rbegin() && is_ras_status(status[-1])) {
    group_sizes_.push_back(Cursor(status[1]).rank().value_or(0));
    report.world_size = std::max({report.world_size, group_sizes_.back(), Cursor(status[0]).rank().value_or(0)});
    return;
  }

  read_heading(text);
  read_detail(text);
}

void RasText::read_heading(Cursor text) {
  RasReport& report = reports_.back();
  if (Cursor heading(text.rest().substr(text.rest().rfind('#') + 1));
      text.has(") INCOMPLETE") || text.has(") MISMATCH") || text.has(") ERROR")) {
    close_tally();
    const std::uint64_t group = heading.number().value_or(0);
    communicator_ = &report.communicators[std::string(heading.after("(").word(")"))];
    communicator_->size = group < group_sizes_.size() ? group_sizes_[group] : 0;
    lists_missing_ranks_ = text.has("INCOMPLETE");
    listing_.reset();
    error_ = 0;
    lists_init_errors_ = false;
  } else if (text.has("job process")) {
    close_tally();
    communicator_ = nullptr;
    listing_ = text.has("considered dead") ? ReportedFaultKind::unreachable : ReportedFaultKind::unresponsive;
    report.loss = std::min(*listing_, report.loss.value_or(*listing_));
  } else if (text.has("Communicator ranks have different")) {
    close_tally();
    constexpr std::size_t kLongestOperation = 32;
    operation_ = text.after("Communicator ranks have different").word().substr(0, kLongestOperation);
  } else if (text.has("Initialization error") || text.has("Asynchronous error")) {
    lists_init_errors_ = text.has("Initialization error");
  }
}

void RasText::read_detail(Cursor text) {
  if (listing_ && text.has("Process ")) {
    RasMember& lost = reports_.back().lost_processes.emplace_back(RasMember{.loss = listing_});
    read_ras_process(text, lost);
  }
  if (communicator_ == nullptr) return;
  if (Cursor list = text.after("The missing rank").after(":"); lists_missing_ranks_) {
    while (const auto place = list.rank()) {
      communicator_->members[*place].is_missing = true;
      list.take(",");
    }
  }
  const bool has_count = text.has("launched up to operation") || text.has("not launched any");
  const std::uint64_t count = text.after("up to operation").number().value_or(0);
  if (text.has("reported")) error_ = ras_error_in(text);
  const auto place = text.after("Rank ").rank();
  if (has_count) {
    const std::string_view before = text.rest().substr(0, text.rest().find(" ranks have"));
    tally_.emplace_back(
        place ? 1 : Cursor(before.substr(before.find_last_not_of("0123456789") + 1)).number().value_or(0), count);
  }
  if (!place) return;
  RasMember& member = communicator_->members[*place];
  read_ras_process(text, member);
  member.is_missing = member.is_missing || lists_missing_ranks_;
  const bool is_starting = lists_init_errors_ && error_ == kStateOfUnreadyChild;
  member.is_starting = member.is_starting || is_starting;
  if (!is_starting) member.error = std::max(member.error, error_);
  if (!tally_.empty()) named_[*place] = tally_.back().second;
}

// The counts are usable if all the ranks that go unnamed share one.
void RasText::close_tally() {
  std::vector<std::uint64_t> unnamed;
  for (const auto& [ranks, count] : tally_) {
    if (std::ranges::none_of(named_, [&](const auto& named) { return named.second == count; }))
      unnamed.push_back(count);
  }
  if (communicator_ != nullptr && !tally_.empty()) {
    communicator_->lacks_counts = communicator_->lacks_counts || unnamed.size() > 1 ||
                                  communicator_->launched_by_the_rest.size() == kMaxRasOperations;
    if (!communicator_->lacks_counts) {
      for (const auto& [place, count] : named_) communicator_->members[place].launched[operation_] = count;
      communicator_->launched_by_the_rest[operation_] = unnamed.empty() ? 0 : unnamed.front();
    }
  }
  tally_.clear();
  named_.clear();
}

std::vector<RasReport> RasText::finish(const std::string& origin) {
  close_tally();
  std::erase_if(reports_, [](const RasReport& report) {
    return report.world_size == 0 && report.communicators.empty() && !report.loss;
  });
  for (RasReport& report : reports_) report.origin = origin;
  return std::move(reports_);
}

}  // namespace whyhang
