#include "analyzer/barrier/replay/memory.h"

#include "analyzer/barrier/ir/arithmetic.h"

namespace whyhang::barrier {
namespace {

constexpr std::uint64_t kWordBytes = 8;

// Local addresses fit in 32 bits, which leaves room for the thread.
std::uint64_t own_key(Memory::Owner owner, std::uint64_t address) {
  return (1ULL << 63U) | (std::uint64_t{owner.thread} << 32U) | address;
}

std::uint64_t common_key(Memory::Owner owner, std::uint64_t address) {
  if (space_of(address) != Space::shared) return address;
  return (3ULL << 62U) | (std::uint64_t{owner.cluster} << 32U) | address;
}

}  // namespace

Value guess_value(Guess guess, std::uint64_t key, unsigned width, bool is_real) {
  constexpr std::array<std::int64_t, 8> kVaried{0, 1, 3, 0, 1, 2, 200, -1};
  std::int64_t number = guess == Guess::threes ? 3 : 0;
  if (guess == Guess::varied) {
    for (int round = 0; round < 2; ++round) key = (key ^ (key >> 32U)) * 0x9e3779b97f4a7c15ULL;
    number = kVaried[key >> 61U];
  }
  return {is_real && width >= 32 ? bits_of_real(static_cast<double>(number), width) : low_bits(number, width), true};
}

void Memory::preset(std::uint64_t address, std::string_view bytes) {
  for (const char byte : bytes) write(address++, 1, {static_cast<unsigned char>(byte)});
}

Memory::Word Memory::word_at(Owner owner, std::uint64_t address) const {
  const auto find = [&](std::uint64_t key) {
    const auto found = words_.find(key);
    return found == words_.end() ? Word() : found->second;
  };
  const Space space = space_of(address);
  if (space == Space::local) return find(own_key(owner, address));
  const Word common = find(common_key(owner, address));
  if (space != Space::parameter || !has_written_parameters_) return common;
  const Word own = find(own_key(owner, address));
  return {own.bits | (common.bits & ~own.written), own.written | common.written, own.assumed};
}

Value Memory::load(Owner owner, std::uint64_t address, unsigned bytes, Guess guess, bool is_real) const {
  const unsigned skipped = address % kWordBytes;
  Word word = word_at(owner, address - skipped);
  word = {word.bits >> (8 * skipped), word.written >> (8 * skipped), word.assumed >> (8 * skipped)};
  if (skipped + bytes > kWordBytes) {
    const Word next = word_at(owner, address - skipped + kWordBytes);
    const unsigned shift = 8 * (kWordBytes - skipped);
    word = {word.bits | (next.bits << shift), word.written | (next.written << shift),
            word.assumed | (next.assumed << shift)};
  }
  const std::uint64_t wanted = low_bits(~0ULL, 8 * bytes);
  const std::uint64_t missing = wanted & ~word.written;
  if (missing == 0) return {word.bits & wanted, (word.assumed & wanted) != 0};
  return {(word.bits & wanted) | (guess_value(guess, address, 8 * bytes, is_real).bits & missing), true};
}

bool Memory::is_written(Owner owner, std::uint64_t address) const {
  const unsigned skipped = address % kWordBytes;
  return ((word_at(owner, address - skipped).written >> (8 * skipped)) & 1U) != 0;
}

void Memory::write(std::uint64_t key, unsigned bytes, Value value) {
  const unsigned skipped = key % kWordBytes;
  const std::uint64_t mask = low_bits(~0ULL, 8 * bytes) << (8 * skipped);
  Word& word = words_[key - skipped];
  word.bits = (word.bits & ~mask) | ((value.bits << (8 * skipped)) & mask);
  word.written |= mask;
  word.assumed = value.is_assumed ? word.assumed | mask : word.assumed & ~mask;
  if (skipped + bytes <= kWordBytes) return;
  const unsigned done = kWordBytes - skipped;
  write(key + done, bytes - done, {value.bits >> (8 * done), value.is_assumed});
}

void Memory::store(Owner owner, std::uint64_t address, unsigned bytes, Value value) {
  const Space space = space_of(address);
  has_written_parameters_ |= space == Space::parameter;
  write(space == Space::local || space == Space::parameter ? own_key(owner, address) : common_key(owner, address),
        bytes, value);
}

}  // namespace whyhang::barrier
