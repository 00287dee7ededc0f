// Puts a launch's arguments into the memory that a replay starts with.
#pragma once

#include "analyzer/barrier/ir/request.h"
#include "analyzer/barrier/replay/threads.h"

namespace whyhang::barrier {

struct ArgumentValue {
  std::string position;  // as --arg takes it: "2", "0+16"
  std::string name;      // empty if unknown
  std::string value;
};

class Arguments {
 public:
  // Throws InputError if the launch does not fit the kernel.
  static void validate(const Kernel& kernel, const Launch& launch);

  Arguments(const Slice& slice, const Launch& launch);

  // The numbers that the slice reads and the launch leaves out.
  const std::vector<Input>& open_inputs() const { return open_; }
  // Takes a value for each of those, or none to leave them unknown.
  Memory with(const std::vector<std::uint64_t>& values) const;
  // Each number that the slice reads and that has a value.
  std::vector<ArgumentValue> describe(const Memory& memory) const;

 private:
  std::uint64_t address_of(const Input& input) const;

  const Slice& slice_;
  Memory given_;
  std::vector<Input> open_;
};

}  // namespace whyhang::barrier
