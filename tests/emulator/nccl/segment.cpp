#include "nccl/segment.h"

#include <fcntl.h>
#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <climits>
#include <cstring>
#include <mutex>
#include <random>
#include <string>

namespace emulator::nccl {
namespace {

// The start of a unique id. The key is also the start of the file, since descriptors are reused.
struct Address {
  uint64_t key;
  pid_t process;
  int descriptor;
};

Address address_in(const ncclUniqueId& id) {
  Address address{};
  std::memcpy(&address, id.internal, sizeof address);
  return address;
}

bool has_key(int descriptor, uint64_t key) {
  uint64_t found = 0;
  return pread(descriptor, &found, sizeof found, 0) == sizeof found && found == key;
}

// The file holds the key, then a doorbell and a row of mailboxes for each rank. Untouched pages cost nothing.
constexpr size_t kSlotBytes = 64;

size_t doorbell_offset(int rank) { return kSlotBytes * (1 + rank); }

size_t mailbox_offset(int ranks, Lane lane, int sender, int receiver) {
  return doorbell_offset(ranks) + sizeof(Mailbox) * ((static_cast<size_t>(lane) * ranks + sender) * ranks + receiver);
}

size_t segment_bytes(int ranks) { return mailbox_offset(ranks, Lane::kCount, 0, 0); }

constexpr int kMaxRanks = 256;

std::mutex descriptors_mutex;  // Several ranks may live in this process.

}  // namespace

void Doorbell::ring() {
  ++rings_;
  syscall(SYS_futex, &rings_, FUTEX_WAKE, INT_MAX, nullptr, nullptr, 0);
}

void Doorbell::sleep(uint32_t seen) { syscall(SYS_futex, &rings_, FUTEX_WAIT, seen, nullptr, nullptr, 0); }

bool Segment::create(ncclUniqueId& id) {
  std::lock_guard lock(descriptors_mutex);
  std::random_device random;
  const Address address{std::uniform_int_distribution<uint64_t>(1)(random), getpid(),
                        memfd_create("emulated-nccl", MFD_CLOEXEC)};
  if (address.descriptor < 0) return false;
  // The number of ranks is not known yet.
  if (ftruncate(address.descriptor, static_cast<off_t>(segment_bytes(kMaxRanks))) != 0 ||
      pwrite(address.descriptor, &address.key, sizeof address.key, 0) != sizeof address.key) {
    close(address.descriptor);
    return false;
  }
  id = {};
  std::memcpy(id.internal, &address, sizeof address);
  return true;
}

std::unique_ptr<Segment> Segment::attach(const ncclUniqueId& id, int ranks) {
  const Address address = address_in(id);
  if (ranks > kMaxRanks) return nullptr;
  const std::string path = "/proc/" + std::to_string(address.process) + "/fd/" + std::to_string(address.descriptor);
  const int descriptor = open(path.c_str(), O_RDWR | O_CLOEXEC);
  if (descriptor < 0) return nullptr;
  void* start = has_key(descriptor, address.key)
                    ? mmap(nullptr, segment_bytes(ranks), PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0)
                    : MAP_FAILED;
  close(descriptor);
  if (start == MAP_FAILED) return nullptr;
  return std::make_unique<Segment>(static_cast<std::byte*>(start), ranks, address.key);
}

void Segment::retire(const ncclUniqueId& id) {
  std::lock_guard lock(descriptors_mutex);
  const Address address = address_in(id);
  if (address.process == getpid() && has_key(address.descriptor, address.key)) close(address.descriptor);
}

Segment::~Segment() { munmap(start_, segment_bytes(ranks_)); }

Doorbell& Segment::doorbell(int rank) { return *reinterpret_cast<Doorbell*>(start_ + doorbell_offset(rank)); }

Mailbox& Segment::mailbox(Lane lane, int sender, int receiver) {
  return *reinterpret_cast<Mailbox*>(start_ + mailbox_offset(ranks_, lane, sender, receiver));
}

}  // namespace emulator::nccl
