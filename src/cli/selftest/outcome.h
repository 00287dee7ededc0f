// What a job has left behind.
#pragma once

#include <chrono>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

namespace whyhang::cli::selftest {

using Clock = std::chrono::steady_clock;
using Json = nlohmann::json;

inline double seconds_until(Clock::time_point time) {
  return std::chrono::duration<double>(time - Clock::now()).count();
}

struct Outcome {
  std::filesystem::path folder;
  std::string failure;      // how a rank failed, or why there is no answer; empty if neither
  int telling_rank = 0;     // whose log is most likely to say why
  std::vector<Json> facts;  // what each rank has told
  Json report;              // of `whyhang check`; null if there is none
  Clock::time_point ended;

  std::string verdict() const { return report.is_null() ? "" : report.at("verdict"); }
  // The findings that are more than notes.
  std::vector<Json> alarms() const;
  // All that came of it, in a few lines for a bug report.
  std::string describe() const;
};

// Null if the file is missing or damaged.
Json read_json(const std::filesystem::path& path);
// The last lines of a log, each after a line break.
std::string tail_of(const std::filesystem::path& log);

}  // namespace whyhang::cli::selftest
