#include "interpose/os/procfs.h"

#include <algorithm>
#include <cstdlib>
#include <map>
#include <utility>

#include "inspect/system_calls.h"
#include "interpose/os/clock.h"
#include "interpose/os/file_thread.h"
#include "interpose/os/fork_local.h"
#include "trace/private_files.h"

namespace whyhang::interpose {
namespace {

using trace::Descriptor;
using Parents = std::map<std::uint32_t, std::uint32_t>;

ForkLocal<Parents*> known_parents;

std::vector<std::uint32_t> list_numbers_in(const char* folder) {
  constexpr std::size_t kMaxTasks = 1 << 15;
  std::vector<std::uint32_t> numbers;
  numbers.reserve(kMaxTasks);
  on_file_thread([&] {
    trace::for_each_name(Descriptor::open(folder, O_RDONLY | O_DIRECTORY), [&](const char* name) {
      const auto number = static_cast<std::uint32_t>(std::strtoul(name, nullptr, 10));
      if (number != 0 && numbers.size() < kMaxTasks) numbers.push_back(number);
    });
  });
  return numbers;
}

std::uint64_t sum_of_status_fields(std::uint32_t process, int first, int last) {
  return inspect::sum_of_fields(read_from_proc(path_in_proc(process, "stat")), first, last);
}

// The mode of a descriptor's link tells how it was opened.
bool has_open(const char* folder_path, std::string_view target, mode_t access) {
  const Descriptor folder = Descriptor::open(folder_path, O_RDONLY | O_DIRECTORY);
  bool found = false;
  trace::for_each_name(folder, [&](const char* name) {
    std::array<char, PATH_MAX> link;
    const ssize_t length = found ? -1 : readlinkat(folder.get(), name, link.data(), link.size());
    struct stat status{};
    found = found || (length > 0 && std::string_view(link.data(), length) == target &&
                      fstatat(folder.get(), name, &status, AT_SYMLINK_NOFOLLOW) == 0 && (status.st_mode & access) != 0);
  });
  return found;
}

}  // namespace

std::string path_in_proc(std::uint32_t task, std::string_view name) {
  return "/proc/" + std::to_string(task) + "/" + std::string(name);
}

std::string read_from_proc(const std::string& path, std::size_t max_bytes) {
  std::string text(max_bytes, '\0');
  std::size_t size = 0;
  on_file_thread([&] {
    const Descriptor file = Descriptor::open(path.c_str(), O_RDONLY);
    for (ssize_t got = 0; (got = file.read_at(&text[size], max_bytes - size, static_cast<off_t>(size))) > 0;)
      size += got;
  });
  text.resize(size);
  return text;
}

std::string name_of_task(std::uint32_t task) {
  const std::string line = read_from_proc(path_in_proc(task, "comm"));
  return line.substr(0, line.find('\n'));
}

std::vector<std::uint32_t> list_own_threads() { return list_numbers_in("/proc/self/task"); }

// Not every kernel lists a task's children, so each process is asked for its parent, once.
std::vector<std::uint32_t> list_descendants() {
  constexpr int kParentField = 4;
  constexpr std::size_t kMaxDescendants = 1024;
  if (*known_parents == nullptr) *known_parents = new Parents;
  const Parents before = std::exchange(**known_parents, {});
  std::multimap<std::uint32_t, std::uint32_t> children;
  for (const std::uint32_t process : list_numbers_in("/proc")) {
    const auto known = before.find(process);
    const std::uint32_t parent =
        known != before.end() ? known->second : sum_of_status_fields(process, kParentField, kParentField);
    (**known_parents)[process] = parent;
    children.emplace(parent, process);
  }
  std::vector<std::uint32_t> family{static_cast<std::uint32_t>(getpid())};
  for (std::size_t next = 0; next < family.size() && family.size() < kMaxDescendants; ++next) {
    for (auto [child, last] = children.equal_range(family[next]); child != last; ++child)
      family.push_back(child->second);
  }
  return {family.begin() + 1, family.end()};
}

std::uint64_t processor_ns_of_process(std::uint32_t process) {
  constexpr int kOwnUserTime = 14;
  constexpr int kChildrensSystemTime = 17;
  return sum_of_status_fields(process, kOwnUserTime, kChildrensSystemTime) * (kSecondNs / sysconf(_SC_CLK_TCK));
}

std::uint64_t bytes_moved_by(const std::string& path_of_io) {
  return inspect::bytes_moved_in(read_from_proc(path_of_io));
}

std::uint32_t find_opener_of(const std::string& target, bool for_reading) {
  const std::uint64_t deadline = now_ns() + (kSecondNs / 4);
  const auto own = static_cast<std::uint32_t>(getpid());
  std::vector<std::uint32_t> processes = list_numbers_in("/proc");
  // Relatives were started at about the same time.
  std::ranges::sort(processes, {}, [&](std::uint32_t process) {
    return process == own ? ~0U : std::max(process, own) - std::min(process, own);
  });
  std::uint32_t opener = 0;
  for (const std::uint32_t process : processes) {
    if (now_ns() > deadline || (process == own && opener != 0)) break;
    const std::string folder = path_in_proc(process, "fd");
    bool found = false;
    on_file_thread([&] { found = has_open(folder.c_str(), target, for_reading ? S_IRUSR : S_IWUSR); });
    if (found && std::exchange(opener, process) != 0) return 0;
  }
  return opener;
}

}  // namespace whyhang::interpose
