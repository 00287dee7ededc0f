#include "analyzer/barrier/result_cache.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <fstream>
#include <limits>
#include <mutex>
#include <nlohmann/json.hpp>

#include "analyzer/barrier/sass/nvdisasm.h"
#include "analyzer/source/source_lines.h"

namespace whyhang::barrier {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;

constexpr std::chrono::days kKeptFor{30};
constexpr std::uintmax_t kLargestEntry = 64U << 20U;

fs::path cache_folder() {
  const char* base = std::getenv("XDG_CACHE_HOME");
  if (base != nullptr && *base == '/') return fs::path(base) / "whyhang/barriers";
  const char* home = std::getenv("HOME");
  return home == nullptr ? fs::path() : fs::path(home) / ".cache/whyhang/barriers";
}

std::string version_of(const std::string& program) {
  struct stat status{};
  stat(program.c_str(), &status);
  return fmt::format("{} {} {}", status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec);
}

std::string spell_argument(const Argument& argument) {
  std::string text = fmt::format("{}:{} {}:{} {} (", argument.value.size(), argument.value, argument.memory.size(),
                                 argument.memory, argument.real.value_or(0));
  for (const auto& [offset, member] : argument.members) text += fmt::format("{}={}", offset, spell_argument(member));
  return text + ")";
}

// The fields that the check sets, to be written or read.
auto fields_of(auto& finding) {
  return std::tie(finding.code, finding.severity, finding.summary, finding.details, finding.help, finding.verdict,
                  finding.basis, finding.kernel->name, finding.kernel->grid, finding.kernel->block);
}
auto fields_of_location(auto& location) {
  return std::tie(location.file, location.line, location.role, location.label);
}
auto fields_of_witness(auto& witness) {
  auto& [block, arrived, absent, scope, target, hangs, searched, assumptions, order] = witness;
  return std::tie(block, arrived, absent, scope, target, hangs, searched, assumptions, order);
}
auto fields_of_tally(auto& tally) {
  auto& [analysed, noted, skipped, unsettled, without_barriers] = tally;
  return std::tie(analysed, noted, skipped, unsettled, without_barriers);
}

void read_fields(const json& values, auto fields) {
  std::size_t index = 0;
  std::apply([&](auto&... field) { (values.at(index++).get_to(field), ...); }, fields);
}

json write_fields(auto fields) {
  return std::apply([](const auto&... field) { return json::array({json(field)...}); }, fields);
}

void remove_old_entries(const fs::path& folder) {
  std::error_code error;
  for (const auto& entry : fs::directory_iterator(folder, error)) {
    if (entry.last_write_time(error) < fs::file_time_type::clock::now() - kKeptFor && !error)
      fs::remove(entry.path(), error);
  }
}

}  // namespace

std::string key_of_results(std::string_view image, const std::vector<std::size_t>& kernels, const Request& request,
                           std::int64_t steps, std::string_view provenance) {
  const auto& [grid, block, arguments, subgroup_size, cluster] = request.launch;
  std::string rest = fmt::format(
      "{} {} {} {} {} {} {} {} {} {} {}", version_of("/proc/self/exe"), version_of(nvdisasm_path()), kernels, grid,
      block, cluster, request.target ? name_of(*request.target) : "", request.search, steps, image.size(), provenance);
  for (const auto& [index, argument] : arguments) rest += fmt::format(" {}={}", index, spell_argument(argument));
  return fmt::format("{:016x}{:016x}", std::hash<std::string_view>()(image), std::hash<std::string>()(rest));
}

std::vector<Result> load_results(const std::string& key) {
  const fs::path path = cache_folder() / key;
  struct stat status{};
  if (!path.is_absolute() || lstat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode) ||
      status.st_uid != geteuid() || static_cast<std::uintmax_t>(status.st_size) > kLargestEntry)
    return {};
  std::vector<Result> results;
  try {
    for (const json& saved : json::parse(std::ifstream(path))) {
      Result& result = results.emplace_back();
      read_fields(saved.at(0), fields_of_tally(result.tally));
      if (result.tally.analysed + result.tally.skipped != 1) return {};
      for (const json& parts : saved.at(1)) {
        Finding& finding = result.findings.emplace_back(Finding{.kernel = KernelLaunch()});
        read_fields(parts.at(0), fields_of(finding));
        for (const json& location : parts.at(1))
          read_fields(location, fields_of_location(finding.locations.emplace_back()));
        if (parts.size() > 2) read_fields(parts.at(2), fields_of_witness(finding.witness.emplace()));
        if (finding.details.empty()) return {};
        quote_source(finding, std::numeric_limits<std::uint64_t>::max());
      }
    }
  } catch (const json::exception&) {
    return {};
  }
  return results;
}

void save_results(const std::string& key, const std::vector<Result>& results) {
  json all = json::array();
  for (const Result& result : results) {
    json findings = json::array();
    for (const Finding& finding : result.findings) {
      json locations = json::array();
      for (const Location& location : finding.locations)
        locations.push_back(write_fields(fields_of_location(location)));
      findings.push_back(json::array({write_fields(fields_of(finding)), locations}));
      if (finding.witness) findings.back().push_back(write_fields(fields_of_witness(*finding.witness)));
    }
    all.push_back(json::array({write_fields(fields_of_tally(result.tally)), findings}));
  }
  const fs::path folder = cache_folder();
  if (folder.empty()) return;
  std::error_code error;
  if (fs::create_directories(folder, error)) fs::permissions(folder, fs::perms::owner_all, error);
  static std::once_flag once;
  std::call_once(once, remove_old_entries, folder);
  const fs::path partial = folder / fmt::format("{}.{}", key, syscall(SYS_gettid));
  std::ofstream(partial) << all.dump(-1, ' ', false, json::error_handler_t::replace);
  fs::rename(partial, folder / key, error);
}

}  // namespace whyhang::barrier
