// Bounds on input, far above anything that a job writes. docs/limits.md lists them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <stdexcept>

namespace whyhang {

inline constexpr std::size_t kLargestDump = std::size_t{512} << 20U;
inline constexpr std::size_t kMaxValuesInDump = 40'000'000;
inline constexpr std::size_t kDeepestValue = 64;
inline constexpr int kDeepestArchive = 4;
inline constexpr std::size_t kMaxInputFiles = 1'000'000;
inline constexpr std::size_t kLongestLogLine = std::size_t{1} << 20U;
inline constexpr std::uint64_t kHighestSequence = std::uint64_t{1} << 39U;
inline constexpr std::int32_t kMaxRanks = 1 << 20;
inline constexpr std::int32_t kMaxUnnamedRasRanks = 1 << 17;
inline constexpr std::size_t kMaxRasOperations = 16;

// A file is damaged or past a limit. what() goes on from its name, and gives the cause and the remedy.
struct InputError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

}  // namespace whyhang
