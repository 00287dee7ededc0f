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

namespace whyhang::interpose {
namespace {

// As much as a container's whole /dev/shm, where NCCL and data loaders need every byte.
constexpr std::uint64_t kSpareMiB = 64;
constexpr trace::Setting kTemporarySetting{"TMPDIR", "/tmp"};

std::string folder_of(const std::string& path) { return path.substr(0, path.rfind('/')); }

[[noreturn]] void fail(const std::string& path, int error, bool is_live_copy) {
  const bool is_full = error == ENOSPC || error == EDQUOT;
  throw std::runtime_error(
      "cannot write a trace in " + folder_of(path) + " (" + trace::describe_file_error(error) +
      (error == ENOSPC ? ", beyond " + std::to_string(kSpareMiB) + " MiB that are left to the job); " : "); ") +
      (is_full ? "free some space or point " : "point ") +
      (is_live_copy ? kTemporarySetting.variable + std::string(" at another local folder")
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

// Makes the folder too. One that does not answer is taken for a file server's.
std::string choose_live_path(const std::string& path) {
  constexpr int kOnNetwork = -1;
  const std::optional<int> answer = run_in_trace_folder([folder = folder_of(path)] {
    if (!trace::PathWalk().open_folder(folder, true)) return errno;
    return is_on_network(folder) ? kOnNetwork : 0;
  });
  const std::string_view mode = trace::kSnapshotsSetting.read();
  if (answer > 0 || (!answer && mode == "never")) fail(path, answer.value_or(ETIMEDOUT), false);
  if (mode == "never" || (mode != "always" && answer == 0)) return path;
  const std::string temporary(kTemporarySetting.read());
  const bool is_local =
      temporary.front() == '/' && run_with_time_limit([temporary] { return is_on_network(temporary) ? 1 : 0; }) == 0;
  return (is_local ? temporary : "/dev/shm") + path.substr(path.rfind('/'));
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

TraceFile::TraceFile(const trace::Header& header)
    : path_(make_path(header)), live_path_(choose_live_path(path_)), writer_(create(header)) {
  if (!needs_snapshots()) {
    note_time_of_filing();
    return;
  }
  trace::set_text(writer_.header().live_path, live_path_);
  const std::optional<int> error = run_in_trace_folder([this, folder = folder_of(path_)] {
    if (obstacle_to(trace::PathWalk().open_folder(folder, false), 0) != 0) return ENOSPC;
    return write_snapshot() ? 0 : errno;
  });
  if (!error) say(folder_of(path_) + " does not answer; until it does, the trace is only in " + folder_of(live_path_));
  if (error.value_or(0) == 0) return;
  on_file_thread([&] { remove_live_file(); });
  fail(path_, *error, false);
}

void TraceFile::note_time_of_filing() const {
  std::uint64_t& time = writer_.header().filed_unix_time_ns;
  if (struct stat status{}; trace::load(time) == 0 && stat(path_.c_str(), &status) == 0) {
    const std::uint64_t delay_ns = now_ns() - writer_.header().started_ns;  // long if the folder did not answer
    trace::store(time, (status.st_mtim.tv_sec * kSecondNs) + status.st_mtim.tv_nsec - delay_ns);
  }
}

// The space is allocated up front, since a store into a hole on a full disk faults.
trace::Writer TraceFile::create(const trace::Header& header) const {
  std::optional<trace::Writer> writer;
  const auto fill = [&](trace::Descriptor& file) {
    if (!allocate(file, header.file_bytes())) return false;
    void* memory = mmap(nullptr, header.file_bytes(), PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
    if (memory == MAP_FAILED) return false;
    guard_mapping(memory, header.file_bytes(), live_path_.c_str());
    writer.emplace(static_cast<std::byte*>(memory), header);
    // The descriptor stays open for this lock, which ends with the process and so tells "stopped" from "dead".
    struct flock lock{};
    lock.l_type = F_WRLCK;
    fcntl(file.release(), F_SETLK, &lock);
    return true;
  };
  std::optional<int> error;
  on_file_thread([&] {
    if (!trace::FilePlace(live_path_.c_str()).replace(fill)) error = errno;
  });
  if (error) fail(live_path_, *error, needs_snapshots());
  return *writer;  // NOLINT(bugprone-unchecked-optional-access): set unless there is an error
}

// Copies in the order in which a reader reads, and leaves the unused parts as holes.
bool TraceFile::write_snapshot() const {
  const bool is_written = trace::FilePlace(path_.c_str()).replace([&](const trace::Descriptor& file) {
    trace::Header header = writer_.header();
    const auto copy = [&](std::uint32_t offset, std::size_t size) {
      return file.write_at(writer_.memory() + offset, size, offset);
    };
    if (!copy(header.tables_offset, header.tables_used)) return false;
    header.records_begun = trace::load(writer_.header().records_begun);
    const std::uint64_t records = std::min<std::uint64_t>(header.records_begun, header.ring_records);
    return copy(header.ring_offset, records * header.record_bytes) && file.write_at(&header, sizeof header) &&
           ftruncate(file.get(), static_cast<off_t>(header.file_bytes())) == 0 && !is_mapping_lost() &&
           trace::load(writer_.header().sweeps) == header.sweeps;
  });
  if (is_written) note_time_of_filing();
  return is_written;
}

bool TraceFile::refresh_snapshot_header() const {
  constexpr std::size_t kFirst = offsetof(trace::Header, heartbeat_ns);
  return trace::FilePlace(path_.c_str())
      .open(O_WRONLY)
      .write_at(writer_.memory() + kFirst, offsetof(trace::Header, state) - kFirst, kFirst);
}

void TraceFile::remove_live_file() const { trace::FilePlace(live_path_.c_str()).remove(); }

}  // namespace whyhang::interpose
