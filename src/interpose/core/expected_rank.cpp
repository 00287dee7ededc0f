#include "interpose/core/expected_rank.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <string>

#include "interpose/core/launcher.h"
#include "interpose/core/unnoticed.h"

namespace whyhang::interpose {
namespace {

std::string read_about(pid_t process, const char* name) {
  const int file = open(("/proc/" + std::to_string(process) + "/" + name).c_str(), O_RDONLY | O_CLOEXEC);
  if (file < 0) return {};
  std::string text;
  std::array<char, 4096> buffer{};
  for (ssize_t size = 0; (size = read(file, buffer.data(), buffer.size())) > 0;) text.append(buffer.data(), size);
  close(file);
  return text;
}

// The program is among the first words: "python -u -m torch.distributed.run".
bool is_launcher() {
  constexpr std::array<std::string_view, 7> kLaunchers{"torchrun",
                                                       "torch.distributed.run",
                                                       "torch.distributed.launch",
                                                       "accelerate",
                                                       "deepspeed",
                                                       "deepspeed.launcher.launch",
                                                       "ft_launcher"};
  const std::string command = read_about(getpid(), "cmdline");
  for (std::size_t start = 0; start < command.size();) {
    const std::string_view word = &command[start];
    if (std::ranges::count(kLaunchers, word.substr(word.rfind('/') + 1)) != 0) return true;
    if (start > 0 && !word.starts_with('-')) break;
    start += word.size() + 1;
  }
  return false;
}

// A marker in the environment would not reach a child that is given a copy of os.environ.
bool descends_from_a_rank() {
  constexpr int kGenerations = 4;
  pid_t process = getppid();
  for (int generation = 0; generation < kGenerations && process > 1; ++generation) {
    if (read_about(process, "maps").find(std::string(trace::kExtension) + "\n") != std::string::npos) return true;
    const std::string status = read_about(process, "status");
    constexpr std::string_view kLabel = "\nPPid:";
    const std::size_t parent = status.find(kLabel);
    process =
        parent == std::string::npos ? 0 : static_cast<pid_t>(std::strtol(&status[parent + kLabel.size()], nullptr, 10));
  }
  return false;
}

}  // namespace

bool is_expected_rank() {
  const Unnoticed unnoticed;
  const std::unique_ptr<trace::Header> header = describe_process();
  return header->rank != trace::kNoRank && header->world_size > 1 && !is_launcher() && !descends_from_a_rank();
}

}  // namespace whyhang::interpose
