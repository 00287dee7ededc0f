// Puts a launch's arguments into the memory that a replay starts with.
#pragma once

#include "analyzer/barrier/check.h"
#include "analyzer/barrier/replay/threads.h"

namespace whyhang::barrier {

class Arguments {
 public:
  // Throws InputError if the launch does not fit the kernel.
  static void validate(const Kernel& kernel, const Launch& launch);

  Arguments(const Slice& slice, const Launch& launch);

  // The integers that the slice reads and the launch leaves out.
  const std::vector<Input>& open_inputs() const { return open_; }
  // Takes a value for each of those, or none to leave them unknown.
  Memory with(const std::vector<std::uint64_t>& values) const;
  // "batch = 13", "arg 2 = 300", for each integer that the slice reads and that has a value.
  std::vector<std::string> describe(const Memory& memory) const;

 private:
  std::uint64_t address_of(const Input& input) const;

  const Slice& slice_;
  Memory given_;
  std::vector<Input> open_;
};

}  // namespace whyhang::barrier
