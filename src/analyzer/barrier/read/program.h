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
  // Says that the kernel will be lowered, so that what is costly can be done for many at once. Returns whether any is.
  virtual bool announce(std::size_t /*entry*/) const { return false; }
  // The places of a kernel that lower() gave, with the source lines that were too costly to find for every kernel.
  virtual std::vector<Place> places_of(std::size_t /*entry*/, const Kernel& kernel) const { return kernel.places; }

 protected:
  std::vector<Entry> entries_;
};

// Whether a function that is not in the module is one of the CUDA runtime's, none of which has a barrier.
inline bool is_runtime_function(std::string_view name) {
  return name == "vprintf" || name == "malloc" || name == "free" || name == "__assertfail" ||
         name.starts_with("cuda") || name.starts_with("__cuda") || name.starts_with("__nv_");
}

// These throw Malformed.
std::unique_ptr<Program> read_ptx(std::string text);
std::unique_ptr<Program> read_spirv(std::string_view bytes);

}  // namespace whyhang::barrier
