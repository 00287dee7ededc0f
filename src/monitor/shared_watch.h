// Under srun, mpirun or torchrun on many nodes, one job has many `whyhang run`s, which share only the folder. One of
// them reads the traces for all, and whoever has something to say first claims the right to. Neither needs a lock or
// clocks that agree.
#pragma once

#include <chrono>
#include <filesystem>
#include <optional>
#include <set>
#include <string>
#include <string_view>

namespace whyhang {

inline constexpr std::string_view kFinalReport = "told";

// True for only one caller of all, unless the folder cannot be written.
bool claim_to_tell(const std::filesystem::path& trace, std::string_view what);
void withdraw_claim(const std::filesystem::path& trace, std::string_view what);
bool is_claimed(const std::filesystem::path& trace, std::string_view what);

// A few words that one invocation leaves for or about another. None if they are not there yet.
void leave_message(const std::filesystem::path& directory, std::string_view invocation, std::string_view kind,
                   std::string_view text);
std::optional<std::string> read_message(const std::filesystem::path& directory, std::string_view invocation,
                                        std::string_view kind);

class WatchLease {
 public:
  WatchLease(const std::filesystem::path& directory, std::string invocation)
      : path_(directory / ".watcher"), invocation_(std::move(invocation)) {}
  WatchLease(const WatchLease&) = delete;
  WatchLease& operator=(const WatchLease&) = delete;
  ~WatchLease() { release(); }

  // Whether another invocation is seen to watch this one's ranks. Call it before each read.
  bool is_covered();
  // After a read: offers to watch for these invocations, unless another holds the lease.
  void offer(const std::set<std::string>& invocations, std::chrono::milliseconds next_read);
  void release();

 private:
  std::string read() const;
  bool is_own(std::string_view text) const { return text.starts_with(invocation_); }

  std::filesystem::path path_;
  std::string invocation_;
  std::string last_text_;
  std::chrono::steady_clock::time_point last_change_;
  std::string digest_of_list_;
  bool is_listed_ = false;
  bool is_free_ = true;
  std::uint64_t renewals_ = 0;
};

}  // namespace whyhang
