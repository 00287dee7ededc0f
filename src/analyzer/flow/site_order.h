// Where one call site lies in relation to another, by the recorded control flow of their frames. No source is read.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "analyzer/flow/control_flow.h"
#include "analyzer/model/site.h"

namespace whyhang {

enum class Loops : std::uint8_t { innermost, all };

// Keeps the control flow of each code object that it has looked at.
class SiteOrder {
 public:
  // Whether `later` lies outside those loops around `earlier`. None if what was recorded does not tell.
  std::optional<bool> has_left_loop_of(const Site* earlier, const Site* later, Loops which = Loops::innermost);
  // Whether `earlier` starts a library's loop, as `trainer.train()` does, and `later` is not made from within that.
  // The caller must know that `earlier` has come more than once.
  bool has_left_library_loop_of(const Site* earlier, const Site* later);

  // The conditions under which the call or one of its callers stands and `other` does not, from the innermost.
  std::vector<Site> find_conditions(const Site* call, const Site* other);

 private:
  const ControlFlow& flow_of(const Site& site) { return flows_.try_emplace(site.jumps, *site.jumps).first->second; }

  std::map<const Jumps*, ControlFlow> flows_;
};

}  // namespace whyhang
