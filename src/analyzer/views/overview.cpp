#include "analyzer/views/overview.h"

#include <algorithm>

#include "analyzer/model/invariant.h"
#include "analyzer/model/parallel.h"
#include "analyzer/source/source_lines.h"

namespace whyhang {

const Finding* root_cause_in(const Diagnosis& diagnosis) {
  const bool has_error = !diagnosis.findings.empty() && diagnosis.findings.front().severity == Severity::error;
  return has_error ? diagnosis.findings.data() : nullptr;
}

const Job& job_in_question(std::span<const Job> jobs, const Diagnosis& diagnosis) {
  WHYHANG_ASSERT(!jobs.empty());
  const Finding* root = root_cause_in(diagnosis);
  return *std::find_if(jobs.begin(), jobs.end() - 1,
                       [&](const Job& job) { return root != nullptr && root->job == job.started_unix_time_ns; });
}

Overview survey(std::span<const Job> jobs, const Diagnosis& diagnosis) {
  if (jobs.empty()) return {};
  const Finding* root = root_cause_in(diagnosis);
  const Job& job = job_in_question(jobs, diagnosis);
  Overview overview{.models = list_buckets({&job, 1}), .mesh = find_mesh(job)};
  run_side_by_side(
      job.processes.size(), [&] { overview.groups = group_ranks(job, root); },
      [&] { overview.calls = list_recent_calls(job, root); });
  return overview;
}

Excerpt excerpt_around(const Location& location) {
  constexpr std::uint32_t kLinesAround = 3;
  constexpr std::size_t kComparedBytes = 80;  // a long quote ends in an ellipsis
  if (location.source.empty() || location.line == 0) return {};
  const std::shared_ptr<const SourceFile> source = read_source(location.file, ~std::uint64_t{0});
  if (source->line(location.line).find(location.source.substr(0, kComparedBytes)) == std::string::npos) return {};
  const std::uint32_t first = location.line - std::min(location.line - 1, kLinesAround);
  std::vector<std::string> lines;
  for (std::uint32_t line = first; line <= std::min(source->lines(), location.line + kLinesAround); ++line)
    lines.emplace_back(source->line(line));
  return {first, std::move(lines)};
}

}  // namespace whyhang
