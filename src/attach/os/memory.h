// The memory of another process. It may change or be made up, so nothing in it is trusted.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <stdexcept>
#include <string>
#include <unordered_map>

namespace whyhang::attach {

using Address = std::uint64_t;

// The objects that were followed never end, or are far too many.
struct TooMuchToRead : std::exception {};

class Memory {
 public:
  explicit Memory(std::uint64_t budget) : budget_(budget) {}
  Memory(const Memory&) = delete;
  Memory& operator=(const Memory&) = delete;
  virtual ~Memory() = default;

  // What is not mapped reads as zeros. Throws TooMuchToRead.
  void copy(void* to, Address from, std::size_t bytes) {
    constexpr std::size_t kCostOfARead = 32;
    spend(bytes + kCostOfARead);
    fetch(to, from, bytes);
  }
  // For work that grows with what was read.
  void spend(std::uint64_t bytes) {
    if (bytes > budget_) throw TooMuchToRead();
    budget_ -= bytes;
  }

  template <typename Value>
  Value read(Address from) {
    Value value{};
    copy(&value, from, sizeof value);
    return value;
  }
  Address pointer(Address from) { return read<Address>(from); }
  bool flag(Address from) { return read<std::uint8_t>(from) != 0; }
  std::string bytes(Address from, std::size_t count);
  std::string c_string(Address from);

 private:
  virtual void fetch(void* to, Address from, std::size_t bytes) = 0;

  std::uint64_t budget_;
};

// For one look: each page is read once.
class ProcessMemory : public Memory {
 public:
  explicit ProcessMemory(std::uint32_t process);

 protected:
  void fetch(void* to, Address from, std::size_t bytes) override;

 private:
  static constexpr std::size_t kPageBytes = 4096;

  std::uint32_t process_;
  std::unordered_map<Address, std::array<char, kPageBytes>> pages_;
};

// Zero if this user may read the memory of the process, or else the errno.
int try_to_read(std::uint32_t process);

}  // namespace whyhang::attach
