#include "monitor/native_stacks.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <thread>

#include "trace/private_files.h"
#include "trace/reader.h"

namespace whyhang {
namespace {

constexpr std::chrono::milliseconds kAnswerPause{50};
constexpr int kAnswerChecks = 40;

// Returns the live file, or an empty path if no living writer holds it here.
std::filesystem::path ask_writer(const std::filesystem::path& path, const trace::Header& header) {
  const std::filesystem::path live_path = trace::live_file_behind(path, header);
  const std::filesystem::path& live = live_path.empty() ? path : live_path;
  const trace::Descriptor file = trace::FilePlace(live.c_str()).open(O_RDWR);
  struct flock lock{};
  lock.l_type = F_RDLCK;
  const std::uint8_t yes = 1;
  const bool asked = fcntl(file.get(), F_GETLK, &lock) == 0 && lock.l_type != F_UNLCK &&
                     file.write_at(&yes, 1, offsetof(trace::Header, wants_native_stacks));
  return asked ? live : std::filesystem::path();
}

}  // namespace

bool ask_for_native_stacks(const Finding& finding, std::span<const JobFiles> jobs) {
  if (finding.code != Code::rank_stuck && finding.stacks.empty()) return false;
  std::vector<std::filesystem::path> asked;
  try {
    for (const JobFiles& files : jobs) {
      for (const std::filesystem::path& path : files) {
        const trace::Header header = trace::read_header(path);
        if (header.rank != trace::kNoRank && !finding.culprit_ranks.contains(GlobalRank{header.rank})) continue;
        if (auto live = ask_writer(path, header); !live.empty()) asked.push_back(std::move(live));
      }
    }
    const auto is_busy = [](const std::filesystem::path& path) {
      return trace::read_header(path).wants_native_stacks != 0;
    };
    for (int check = 0; check < kAnswerChecks && std::ranges::any_of(asked, is_busy); ++check)
      std::this_thread::sleep_for(kAnswerPause);
  } catch (const trace::ReadError&) {
    return false;  // the verdict stands without them
  }
  return !asked.empty();
}

}  // namespace whyhang
