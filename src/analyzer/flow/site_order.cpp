#include "analyzer/flow/site_order.h"

#include "trace/frame_origin.h"

namespace whyhang {
namespace {

// Many functions of a file may have one name, such as `forward`. Their code tells them apart.
const Site* frame_in_same_function(const Site* chain, const Site& frame) {
  const auto is_same = [&](const Site& other) {
    return other.file == frame.file && other.function == frame.function &&
           (other.jumps == frame.jumps || other.jumps == nullptr || frame.jumps == nullptr);
  };
  while (chain != nullptr && !is_same(*chain)) chain = chain->caller;
  return chain;
}

// Only a few frames are kept, and of a package's only one.
bool has_all_users_frames(const Site* chain) {
  std::size_t frames = 1;
  for (; chain != nullptr && chain->caller != nullptr; chain = chain->caller) ++frames;
  return chain != nullptr && trace::may_be_users(chain->file) &&
         (frames < trace::kUserFramesKept || chain->function == "<module>");
}

// For a function that has no frame in the chain.
bool is_outside(const Site& function, const Site* chain) {
  for (const Site* caller = function.caller; caller != nullptr; caller = caller->caller) {
    if (frame_in_same_function(chain, *caller) != nullptr) return true;
  }
  return has_all_users_frames(chain);
}

}  // namespace

std::optional<bool> SiteOrder::has_left_loop_of(const Site* earlier, const Site* later, Loops which) {
  if (earlier == later) return false;
  std::optional<bool> has_left;
  for (const Site* frame = earlier; frame != nullptr; frame = frame->caller) {
    const Site* same = frame_in_same_function(later, *frame);
    if (frame->jumps == nullptr || (same != nullptr && same->jumps == nullptr)) return std::nullopt;
    const ControlFlow& flow = flow_of(*frame);
    for (const ControlFlow::Blocks& loop : flow.loops_around(frame->offset)) {
      if (same == nullptr && !is_outside(*frame, later)) return std::nullopt;
      has_left = same == nullptr || !flow.holds(loop, same->offset);
      if (!*has_left || which == Loops::innermost) return has_left;
    }
  }
  return !has_left && has_all_users_frames(earlier) ? false : has_left;
}

bool SiteOrder::has_left_library_loop_of(const Site* earlier, const Site* later) {
  if (earlier == nullptr || later == nullptr) return false;
  for (const Site* frame = earlier; frame != nullptr; frame = frame->caller) {
    if (frame->jumps == nullptr || !flow_of(*frame).loops_around(frame->offset).empty()) return false;
  }
  const Site* same = frame_in_same_function(later, *earlier);
  return same != nullptr ? same->line != earlier->line : is_outside(*earlier, later);
}

std::vector<Site> SiteOrder::find_conditions(const Site* call, const Site* other) {
  std::vector<Site> conditions;
  for (const Site* frame = call; frame != nullptr && other != nullptr; frame = frame->caller) {
    const Site* same = frame_in_same_function(other, *frame);
    if (frame->jumps == nullptr || (same != nullptr ? same->jumps == nullptr : !is_outside(*frame, other))) continue;
    const ControlFlow& flow = flow_of(*frame);
    for (const ControlFlow::Branch& branch : flow.branches_around(frame->offset)) {
      if (same == nullptr || !flow.holds(branch.blocks, same->offset))
        conditions.push_back({frame->file, frame->function, branch.line});
    }
  }
  return conditions;
}

}  // namespace whyhang
