// The memory of a replay.
#pragma once

#include <unordered_map>

#include "analyzer/barrier/ir/ir.h"

namespace whyhang::barrier {

struct Value {
  std::uint64_t bits = 0;
  bool is_assumed = false;  // it rests on a Guess
};

// What stands in for memory that was not given and for results that are not modelled.
enum class Guess : std::uint8_t { threes, zeros, varied };

// The same key gives the same value.
Value guess_value(Guess guess, std::uint64_t key, unsigned width = 64, bool is_real = false);

class Memory {
 public:
  // Whose local and shared memory an address means.
  struct Owner {
    std::uint32_t thread = 0;
    std::uint32_t cluster = 0;
  };

  // What all threads see before they write.
  void preset(std::uint64_t address, std::string_view bytes);

  Value load(Owner owner, std::uint64_t address, unsigned bytes, Guess guess, bool is_real = false) const;
  void store(Owner owner, std::uint64_t address, unsigned bytes, Value value);
  // Whether all threads of a block see the same there.
  bool is_common(std::uint64_t address) const {
    return space_of(address) != Space::local && (space_of(address) != Space::parameter || !has_written_parameters_);
  }
  bool is_written(Owner owner, std::uint64_t address) const;
  std::size_t written_words() const { return words_.size(); }

 private:
  struct Word {
    std::uint64_t bits = 0;
    std::uint64_t written = 0;  // masks of those bits
    std::uint64_t assumed = 0;
  };

  Word word_at(Owner owner, std::uint64_t address) const;
  void write(std::uint64_t key, unsigned bytes, Value value);

  std::unordered_map<std::uint64_t, Word> words_;
  bool has_written_parameters_ = false;
};

}  // namespace whyhang::barrier
