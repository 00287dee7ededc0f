#include "interpose/recorder/trace_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <memory>
#include <optional>
#include <stdexcept>

#include "interpose/os/file_thread.h"
#include "interpose/os/standard_error.h"
#include "interpose/os/starting_directory.h"
#include "interpose/recorder/file_server.h"
#include "interpose/recorder/mapping_guard.h"
#include "trace/settings.h"
#include "trace/snapshots/round.h"

namespace whyhang::interpose {
namespace {

// As much as a container's whole /dev/shm, where NCCL and data loaders need every byte.
constexpr std::uint64_t kSpareMiB = 64;

std::string folder_of(const std::string& path) { return path.substr(0, path.rfind('/')); }

[[noreturn]] void fail(const std::string& path, int error, bool is_live_copy) {
  const bool is_full = error == ENOSPC || error == EDQUOT;
  throw std::runtime_error(
      "cannot write a trace in " + folder_of(path) + " (" + trace::describe_file_error(error) +
      (error == ENOSPC ? ", beyond " + std::to_string(kSpareMiB) + " MiB that are left to the job); " : "); ") +
      (is_full ? "free some space or point " : "point ") +
      (is_live_copy ? trace::kTemporarySetting.variable + std::string(" at another local folder")
                    : trace::kDirectorySetting.variable + std::string(" or -o at another folder")));
}

bool is_on_network(const std::string& directory) {
  // NFS, Lustre, GPFS, BeeGFS, Ceph, CIFS, SMB2, FUSE, 9p, PanFS, WekaFS, AFS
  constexpr std::array<std::uint32_t, 12> kNetworkTypes{0x6969,     0x0bd00bd0, 0x47504653, 0x19830326,
                                                        0x00c36400, 0xff534d42, 0xfe534d42, 0x65735546,
                                                        0x01021997, 0xaad7aaea, 0x18031977, 0x5346414f};
  struct statfs system{};
  return statfs(directory.c_str(), &system) == 0 &&
         std::ranges::count(kNetworkTypes, static_cast<std::uint32_t>(system.f_type)) != 0;
}

std::string make_path(const trace::Header& header) {
  const std::string folder = trace_directory();
  if (folder.empty()) fail(std::string(trace::kDirectorySetting.read()) + "/", ENAMETOOLONG, false);
  std::string host(trace::text_of(header.host));
  std::ranges::replace(host, '/', '_');
  return folder + "/" + host + "-" + std::to_string(header.pid) + "-" +
         std::to_string(header.started_unix_time_ns / 1000) + std::string(trace::kExtension);
}

// Empty if the trace can be mapped where it is. Makes the trace folder too. One that does not answer is taken for a
// file server's.
std::string choose_local_folder(const std::string& path) {
  constexpr int kOnNetwork = -1;
  const std::optional<int> answer = run_in_trace_folder([folder = folder_of(path)] {
    if (!trace::PathWalk().open_folder(folder, true)) return errno;
    return is_on_network(folder) ? kOnNetwork : 0;
  });
  const std::string_view mode = trace::kSnapshotsSetting.read();
  if (answer > 0 || (!answer && mode == "never")) fail(path, answer.value_or(ETIMEDOUT), false);
  if (mode == "never" || (mode != "always" && answer == 0)) return {};
  const std::string temporary(trace::kTemporarySetting.read());
  const bool is_local =
      temporary.front() == '/' && run_with_time_limit([temporary] { return is_on_network(temporary) ? 1 : 0; }) == 0;
  return is_local ? temporary : trace::kFolderInMemory;
}

int obstacle_to(const trace::Descriptor& file, std::uint64_t bytes) {
  // Writing a larger file would end the job with SIGXFSZ.
  if (rlimit limit{}; getrlimit(RLIMIT_FSIZE, &limit) == 0 && bytes > limit.rlim_cur) return EFBIG;
  struct statfs system{};
  const bool has_size = fstatfs(file.get(), &system) == 0 && system.f_blocks != 0;
  return has_size && system.f_bavail * system.f_bsize < bytes + (kSpareMiB << 20U) ? ENOSPC : 0;
}

}  // namespace

std::string trace_directory() {
  const auto path = std::make_unique<Path>();  // the job's thread may have little stack
  make_absolute(*path, trace::kDirectorySetting.read());
  return path->data();
}

bool allocate(const trace::Descriptor& file, std::uint64_t bytes) {
  errno = obstacle_to(file, bytes);
  if (errno != 0) return false;
  do {
    errno = posix_fallocate(file.get(), 0, static_cast<off_t>(bytes));
  } while (errno == EINTR);
  return errno == 0;
}

TraceFile::TraceFile(const trace::Header& header) {
  const std::string path = make_path(header);
  const std::string name = path.substr(path.rfind('/'));
  const std::string local = choose_local_folder(path);
  folder_ = folder_of(path);
  if (local.empty()) {
    live_path_ = path;
    if (const int error = create(header)) fail(path, error, false);
    note_time_of_filing();
    return;
  }

  // The last process of an earlier job removes the live folder, perhaps just now. And anyone can take its name.
  constexpr int kTries = 3;
  live_folder_ = local + "/" + trace::name_live_folder(folder_, trace::text_of(header.host));
  live_path_ = live_folder_ + name;
  int error = ENOENT;
  for (int tries = 0; tries < kTries && error == ENOENT; ++tries) {
    bool is_made = false;
    on_file_thread([&] { is_made = trace::make_live_folder(live_folder_.c_str()); });
    if (is_made) error = create(header);
  }
  if (error != 0) {
    on_file_thread([&] { rmdir(live_folder_.c_str()); });
    live_folder_.clear();
    live_path_ = local + name;
    error = create(header);
  }
  if (error != 0) fail(live_path_, error, true);
  needs_snapshots_ = true;
}

void TraceFile::note_time_of_filing() {
  trace::Header& header = writer().header();
  if (struct stat status{}; stat(live_path_.c_str(), &status) == 0) {
    const std::uint64_t delay_ns = now_ns() - header.started_ns;
    trace::store(header.filed_unix_time_ns, (status.st_mtim.tv_sec * kSecondNs) + status.st_mtim.tv_nsec - delay_ns);
  }
}

// The space is allocated up front, since a store into a hole on a full disk faults.
int TraceFile::create(const trace::Header& header) {
  const bool is_in_trace_folder = folder_of(live_path_) == folder_;
  const auto fill = [&](trace::Descriptor& file) {
    if (!allocate(file, header.file_bytes())) return false;
    void* memory = mmap(nullptr, header.file_bytes(), PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
    if (memory == MAP_FAILED) return false;
    guard_mapping(memory, header.file_bytes(), live_path_.c_str());
    mapping_ = {static_cast<std::byte*>(memory), header.file_bytes()};
    trace::Writer& writer = writer_.emplace(mapping_.data(), header);
    if (!is_in_trace_folder) trace::set_text(writer.header().live_path, live_path_);
    // The descriptor stays open for this lock, which ends with the process and so tells "stopped" from "dead".
    struct flock lock{};
    lock.l_type = F_WRLCK;
    fcntl(file.release(), F_SETLK, &lock);
    return true;
  };
  int error = 0;
  on_file_thread([&] {
    if (!trace::FilePlace(live_path_.c_str()).replace(fill)) error = errno;
  });
  return error;
}

void TraceFile::make_first_snapshot(const std::function<bool()>& make) const {
  const std::optional<int> error = run_in_trace_folder([this, make] {
    if (obstacle_to(trace::PathWalk().open_folder(folder_, false), 0) != 0) return ENOSPC;
    return make() ? 0 : errno;
  });
  if (!error) say(folder_ + " does not answer; until it does, the trace is only in " + folder_of(live_path_));
  if (error.value_or(0) == 0) return;
  on_file_thread([&] { remove_live_file(); });
  fail(folder_ + "/", *error, false);
}

void TraceFile::remove_live_file() const {
  trace::FilePlace(live_path_.c_str()).remove();
  if (!live_folder_.empty()) trace::save_ended_traces(live_folder_.c_str(), folder_);
}

}  // namespace whyhang::interpose
