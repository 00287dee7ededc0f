#include "trace/snapshots/live_folder.h"

#include <sys/file.h>

#include <charconv>

namespace whyhang::trace {
namespace {

constexpr const char* kStateFile = "state";

}  // namespace

// Times of another boot mean nothing, so the name changes with each.
std::string name_live_folder(std::string_view trace_folder, std::string_view host) {
  std::array<char, 64> boot{};
  Descriptor::open("/proc/sys/kernel/random/boot_id", O_RDONLY).read_at(boot.data(), boot.size() - 1);
  const std::uint64_t key = Hash().add(trace_folder).add(host).add(boot.data()).add(geteuid()).add(kVersion).value();
  std::array<char, 17> digits{};
  std::to_chars(digits.begin(), digits.end() - 1, key, 16);
  return std::string("whyhang-") + digits.data();
}

bool make_live_folder(const char* path) { return PathWalk().open_folder(path, true) && LiveFolder(path).open(); }

Descriptor LiveFolder::open() const {
  const Descriptor place = PathWalk().open_folder(path_, false);
  Descriptor folder = place ? Descriptor::open_at(place.get(), ".", O_RDONLY | O_DIRECTORY) : Descriptor();
  struct stat status{};
  const bool is_own =
      fstat(folder.get(), &status) == 0 && status.st_uid == geteuid() && (status.st_mode & S_IWOTH) == 0;
  return is_own ? std::move(folder) : Descriptor::failure(EACCES);
}

LiveFolder::Lock LiveFolder::try_lock() {
  if (const Descriptor folder = state_ ? Descriptor() : open())
    state_ = Descriptor::open_at(folder.get(), kStateFile, O_RDWR | O_CREAT | O_NOFOLLOW, 0600);
  if (syscall(SYS_flock, state_.get(), LOCK_EX | LOCK_NB) != 0) return errno == EWOULDBLOCK ? Lock::busy : Lock::lost;
  if (struct stat status{}; fstat(state_.get(), &status) == 0 && status.st_nlink > 0) return Lock::taken;
  state_.close();  // the one before has removed it
  return Lock::busy;
}

LiveFolder::Lock LiveFolder::lock_soon() {
  constexpr int kTries = 500;
  constexpr unsigned kPauseUs = 2000;
  Lock lock = try_lock();
  for (int tries = 1; lock == Lock::busy && tries < kTries; ++tries) {
    usleep(kPauseUs);
    lock = try_lock();
  }
  return lock;
}

void LiveFolder::unlock() const { syscall(SYS_flock, state_.get(), LOCK_UN); }

HostState LiveFolder::read_state() {
  HostState state{};
  if (state_) {
    state_.read_at(&state, sizeof state);
  } else if (const Descriptor folder = open()) {
    Descriptor::open_at(folder.get(), kStateFile, O_RDONLY | O_NOFOLLOW).read_at(&state, sizeof state);
  }
  state.file_name[sizeof state.file_name - 1] = '\0';
  return state;
}

void LiveFolder::write_state(const HostState& state) const { state_.write_at(&state, sizeof state); }

void LiveFolder::remove() const {
  unlinkat(open().get(), kStateFile, 0);
  rmdir(path_);
}

}  // namespace whyhang::trace
