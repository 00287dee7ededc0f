// The machines to leave out of the next run, as `sbatch --exclude` takes them.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>

#include "report/report.h"

namespace whyhang {

// The list goes into command lines, and a name comes from a job's files. So it may hold only what a name does.
std::set<std::string> faulty_hosts(const Diagnosis& diagnosis) {
  const auto fits_a_name = [](char letter) {
    return std::isalnum(static_cast<unsigned char>(letter)) != 0 ||
           std::string_view("._-").find(letter) != std::string_view::npos;
  };
  std::set<std::string> hosts;
  for (const Finding& finding : diagnosis.findings) {
    if (finding.code == Code::straggler && diagnosis.verdict >= Verdict::failed) continue;  // it is not why
    for (const std::string& host : finding.hosts) {
      if (finding.is_fault_of_hosts && !host.empty() && host.front() != '-' && std::ranges::all_of(host, fits_a_name))
        hosts.insert(host);
    }
  }
  return hosts;
}

std::string render_hosts(const Report& report) {
  // Slurm knows its nodes without their domain.
  std::set<std::string> hosts;
  for (const std::string& host : faulty_hosts(report.diagnosis))
    hosts.insert(std::isdigit(static_cast<unsigned char>(host.front())) != 0 ? host : host.substr(0, host.find('.')));
  return hosts.empty() ? "" : fmt::format("{}\n", fmt::join(hosts, ","));
}

}  // namespace whyhang
