#include "interpose/core/trace_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <mutex>
#include <stdexcept>

#include "trace/settings.h"

namespace whyhang::interpose {
namespace {

constexpr int kCreateFlags = O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC;
constexpr mode_t kPrivate = 0600;

// A relative folder means the one at the start, even if the job has moved since.
char starting_directory[PATH_MAX];
[[gnu::constructor]] void remember_starting_directory() {
  if (getcwd(starting_directory, sizeof starting_directory) == nullptr) starting_directory[0] = '\0';
}

[[noreturn]] void fail(const std::string& path, int error) {
  const std::string folder = path.substr(0, path.rfind('/'));
  const bool full = error == ENOSPC || error == EDQUOT;
  throw std::runtime_error("cannot write a trace in " + folder + " (" + std::strerror(error) + "); " +
                           (full ? "free some space or " : "") + "point " + trace::kDirectorySetting.variable +
                           " or -o at another folder");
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

std::string choose_live_path(const std::string& path) {
  const std::size_t slash = path.rfind('/');
  const std::string_view mode = trace::kSnapshotsSetting.read();
  if (mode == "never" || (mode != "always" && !is_on_network(path.substr(0, slash)))) return path;
  const std::string temporary(trace::Setting{"TMPDIR", "/tmp"}.read());
  return (temporary.front() != '/' || is_on_network(temporary) ? "/dev/shm" : temporary) + path.substr(slash);
}

std::string file_name(const trace::Header& header) {
  std::string host(trace::text_of(header.host));
  std::ranges::replace(host, '/', '_');
  return host + "-" + std::to_string(header.pid) + "-" + std::to_string(header.started_unix_time_ns / 1000) +
         std::string(trace::kExtension);
}

// Space is allocated up front, since a store into a hole on a full disk is SIGBUS.
int allocate(int descriptor, std::uint64_t bytes) {
  if (!fits_file_size_limit(bytes)) return EFBIG;
  int error = EINTR;
  while (error == EINTR) error = posix_fallocate(descriptor, 0, static_cast<off_t>(bytes));
  return error;
}

// The file gets its name only once it has a header.
trace::Writer create(const std::string& path, const trace::Header& header) {
  const std::string draft = path + ".part";
  const int first = open(draft.c_str(), kCreateFlags, kPrivate);
  if (first < 0) fail(path, errno);
  // If the job has closed its stdout, what it prints must not land in the trace.
  const int descriptor = fcntl(first, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
  const auto give_up = [&](int error) {
    close(descriptor);
    unlink(draft.c_str());
    fail(path, error);
  };
  close(first);
  if (descriptor < 0) give_up(EMFILE);
  if (const int error = allocate(descriptor, header.file_bytes())) give_up(error);
  void* memory = mmap(nullptr, header.file_bytes(), PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
  if (memory == MAP_FAILED) give_up(errno);
  const trace::Writer writer(static_cast<std::byte*>(memory), header);

  // The descriptor stays open for this lock, which ends with the process and so tells "stopped" from "dead".
  struct flock lock{};
  lock.l_type = F_WRLCK;
  fcntl(descriptor, F_SETLK, &lock);
  if (rename(draft.c_str(), path.c_str()) != 0) give_up(errno);
  return writer;
}

bool write_at(int descriptor, const void* bytes, std::size_t size, off_t offset) {
  return pwrite(descriptor, bytes, size, offset) == static_cast<ssize_t>(size);
}

}  // namespace

std::string make_trace_directory() {
  std::string path(trace::kDirectorySetting.read());
  if (path.front() != '/' && starting_directory[0] != '\0') path = starting_directory + ("/" + path);
  for (std::size_t end = 0; end != std::string::npos;) {
    end = path.find('/', end + 1);
    mkdir(path.substr(0, end).c_str(), 0777);  // a failure shows when the file is created
  }
  return path;
}

bool fits_file_size_limit(std::uint64_t bytes) {
  rlimit limit{};
  return getrlimit(RLIMIT_FSIZE, &limit) != 0 || bytes <= limit.rlim_cur;
}

TraceFile::TraceFile(const trace::Header& header)
    : path_(make_trace_directory() + "/" + file_name(header)),
      live_path_(choose_live_path(path_)),
      snapshot_draft_path_(path_ + ".part"),
      writer_(create(live_path_, header)) {
  if (needs_snapshots()) {
    trace::set_text(writer_.header().live_path, live_path_);
    if (!write_snapshot()) {
      const int error = errno;
      unlink(live_path_.c_str());
      fail(path_, error);
    }
  }
  if (struct stat status{}; stat(path_.c_str(), &status) == 0)
    writer_.header().filed_unix_time_ns = (status.st_mtim.tv_sec * 1'000'000'000ULL) + status.st_mtim.tv_nsec;
}

// Copies in the order in which a reader reads, and leaves the unused parts as holes.
bool TraceFile::write_snapshot() {
  const std::lock_guard lock(snapshot_lock_);
  const int descriptor = open(snapshot_draft_path_.c_str(), kCreateFlags, kPrivate);
  bool written = descriptor >= 0;
  if (written) {
    trace::Header header = writer_.header();
    const auto copy = [&](std::uint32_t offset, std::size_t size) {
      return write_at(descriptor, writer_.memory() + offset, size, offset);
    };
    written = copy(header.tables_offset, header.tables_used);
    header.records_begun = trace::load(writer_.header().records_begun);
    const std::uint64_t records = std::min<std::uint64_t>(header.records_begun, header.ring_records);
    written = written && copy(header.ring_offset, records * header.record_bytes) &&
              write_at(descriptor, &header, sizeof header, 0) &&
              ftruncate(descriptor, static_cast<off_t>(header.file_bytes())) == 0;
    written = close(descriptor) == 0 && written && rename(snapshot_draft_path_.c_str(), path_.c_str()) == 0;
    const int error = errno;
    if (!written) unlink(snapshot_draft_path_.c_str());
    errno = error;
  }

  return written;
}

void TraceFile::refresh_snapshot_header() const {
  const int descriptor = open(path_.c_str(), O_WRONLY | O_CLOEXEC | O_NOFOLLOW);
  if (descriptor < 0) return;
  constexpr std::size_t kFirst = offsetof(trace::Header, heartbeat_ns);
  write_at(descriptor, writer_.memory() + kFirst, offsetof(trace::Header, state) - kFirst, kFirst);
  close(descriptor);
}

void TraceFile::finish() {
  if (needs_snapshots() && write_snapshot()) unlink(live_path_.c_str());
}

}  // namespace whyhang::interpose
