// One unit of device code, indexed but not yet lowered.
#pragma once

#include <memory>
#include <optional>

#include "analyzer/barrier/ir/ir.h"

namespace whyhang::barrier {

// Code that breaks its format. what() says how; whoever knows the file's name adds that and the remedy.
struct Malformed : std::runtime_error {
  using std::runtime_error::runtime_error;
};

class Program {
 public:
  struct Entry {
    std::string symbol;
    std::uint64_t fingerprint = 0;  // equal for copies of one kernel in several programs; zero if there is no code
  };

  virtual ~Program() = default;

  const std::vector<Entry>& entries() const { return entries_; }
  // Returns nothing for a kernel that plainly has no sync. Throws Malformed or Unsupported.
  virtual std::optional<Kernel> lower(std::size_t entry) const = 0;

 protected:
  std::vector<Entry> entries_;
};

// These throw Malformed.
std::unique_ptr<Program> read_ptx(std::string text);
std::unique_ptr<Program> read_spirv(std::string_view bytes);

}  // namespace whyhang::barrier
