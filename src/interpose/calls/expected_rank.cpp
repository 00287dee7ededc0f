
#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <memory>
#include <string>

#include "interpose/calls/launcher.h"
#include "interpose/os/unnoticed.h"
#include "trace/private_files.h"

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
  constexpr std::array<std::string_view, 8> kLaunchers{
      "torchrun",  "torch.distributed.run",     "torch.distributed.launch",  "accelerate",
      "deepspeed", "deepspeed.launcher.launch", "paddle.distributed.launch", "ft_launcher"};
  const std::string command = read_about(getpid(), "cmdline");
  for (std::size_t start = 0; start < command.size();) {
    const std::string_view word = &command[start];
    if (std::ranges::count(kLaunchers, word.substr(word.rfind('/') + 1)) != 0) return true;
    if (start > 0 && !word.starts_with('-')) break;
    start += word.size() + 1;
  }
  return false;
}

// Empty if the process has none.
std::string trace_mapped_by(pid_t process) {
  const std::string maps = read_about(process, "maps");
  const std::size_t extension = maps.find(std::string(trace::kExtension) + "\n");
  if (extension == std::string::npos) return {};
  const std::size_t start = maps.find('/', maps.rfind('\n', extension) + 1);
  return maps.substr(start, extension + trace::kExtension.size() - start);
}

// All zeros if it cannot be read.
std::unique_ptr<trace::Header> header_of(const std::string& trace_path) {
  auto header = std::make_unique<trace::Header>();
  trace::Descriptor::open(trace_path.c_str(), O_RDONLY | O_NONBLOCK).read_at(header.get(), sizeof *header);
  return header;
}

// A marker in the environment would not reach a child that is given a copy of os.environ.
template <typename IsWanted>
pid_t find_ancestor_with_trace(const IsWanted& is_wanted) {
  constexpr int kGenerations = 4;
  pid_t process = getppid();
  for (int generation = 0; generation < kGenerations && process > 0; ++generation) {
    if (const std::string path = trace_mapped_by(process); !path.empty() && is_wanted(path)) return process;
    const std::string status = read_about(process, "status");
    constexpr std::string_view kLabel = "\nPPid:";
    const std::size_t parent = status.find(kLabel);
    process =
        parent == std::string::npos ? 0 : static_cast<pid_t>(std::strtol(&status[parent + kLabel.size()], nullptr, 10));
  }
  return 0;
}

}  // namespace

bool is_expected_rank() {
  const Unnoticed unnoticed;
  const std::unique_ptr<trace::Header> header = describe_process();
  return header->rank != trace::kNoRank && header->world_size > 1 && !is_launcher() &&
         find_ancestor_with_trace([](const std::string&) { return true; }) == 0;
}

// A test runner that has had a world of one is only the launcher of the larger worlds that it starts.
pid_t find_rank_above(std::int32_t world_size) {
  const Unnoticed unnoticed;
  return find_ancestor_with_trace([&](const std::string& path) {
    const std::unique_ptr<trace::Header> header = header_of(path);
    return header->latest_world != 0 && header->world_size >= std::min(world_size, 2);
  });
}

}  // namespace whyhang::interpose
