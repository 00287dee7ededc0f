#include "monitor/launch/descendants.h"

#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <fstream>
#include <map>
#include <sstream>
#include <thread>

namespace whyhang {

std::vector<pid_t> descendants(const std::set<pid_t>& excluded) {
  std::multimap<pid_t, pid_t> children;
  std::error_code error;
  for (std::filesystem::directory_iterator entry("/proc", error), end; !error && entry != end; entry.increment(error)) {
    if (std::isdigit(entry->path().filename().string().front()) == 0) continue;
    std::ostringstream contents;
    contents << std::ifstream(entry->path() / "stat").rdbuf();
    const std::string text = contents.str();
    std::istringstream fields(text.substr(text.rfind(')') + 1));  // the name before it may hold anything
    char state = 0;
    pid_t parent = 0;
    if (fields >> state >> parent) children.emplace(parent, std::stoi(text));
  }
  std::vector<pid_t> found{getpid()};
  for (std::size_t next = 0; next < found.size(); ++next) {
    const auto [first, last] = children.equal_range(found[next]);
    for (auto child = first; child != last; ++child) {
      if (!excluded.contains(child->second)) found.push_back(child->second);
    }
  }
  found.erase(found.begin());
  return found;
}

// All are stopped before any is killed. Otherwise they would record each other's deaths, and a launcher would restart
// them.
void stop_and_kill(const std::function<std::vector<pid_t>()>& find, std::chrono::seconds longest_wait) {
  std::set<pid_t> stopped;
  for (bool found_more = true; found_more;) {
    found_more = false;
    for (const pid_t process : find()) {
      if (stopped.insert(process).second && kill(process, SIGSTOP) == 0) found_more = true;
    }
  }
  const auto deadline = std::chrono::steady_clock::now() + longest_wait;
  for (auto left = find(); !left.empty() && std::chrono::steady_clock::now() < deadline; left = find()) {
    for (const pid_t process : left) kill(process, SIGKILL);
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
}

}  // namespace whyhang
