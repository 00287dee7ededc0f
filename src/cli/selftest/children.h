#pragma once

#include <sys/types.h>

#include <csignal>
#include <exception>
#include <filesystem>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

namespace whyhang::cli::selftest {

using Variables = std::map<std::string, std::string>;

struct Interruption : std::exception {
  explicit Interruption(int number) : signal(number) {}

  int signal;
};

// Several commands at once, where a ProcessTree has one. None of them, nor what they start, outlives this object.
class Children {
 public:
  Children();
  Children(const Children&) = delete;
  Children& operator=(const Children&) = delete;
  ~Children();

  // It gets `death_signal` if this process is killed. Why it could not be started goes to its log.
  pid_t start(const std::vector<std::string>& command, const Variables& variables, const std::filesystem::path& log,
              int death_signal);
  // As waitpid gave it, once it has ended.
  std::optional<int> status_of(pid_t child) const;
  // Waits a moment. Throws Interruption.
  void pause();
  // Those that exist now are left alone by kill_newcomers(), though not the children that they have later.
  void spare_all();
  void kill_newcomers();

 private:
  void reap();

  std::set<pid_t> inherited_;  // the children of a shell that became this process
  std::set<pid_t> spared_;
  std::map<pid_t, int> statuses_;
  sigset_t watched_{};
  sigset_t original_mask_{};
};

}  // namespace whyhang::cli::selftest
