#include "analyzer/barrier/kernel_check.h"

#include <algorithm>

#include "analyzer/barrier/ir/prepare.h"
#include "analyzer/barrier/replay/arguments.h"

namespace whyhang::barrier {

KernelCheck::KernelCheck(std::shared_ptr<const Program> program, std::size_t entry, Subject subject)
    : program_(std::move(program)), subject_(std::move(subject)) {
  try {
    kernel_ = program_->lower(entry);
    if (kernel_ && !kernel_->syncs.empty()) analyse();
  } catch (const Unsupported& unsupported) {
    reason_to_skip_ = unsupported;
  }
}

void KernelCheck::analyse() {
  prepare(*kernel_);
  const Aliases aliases(*kernel_);
  recognise_grid_syncs(*kernel_, aliases);
  control_.emplace(*kernel_);
  const Uniformity uniformity(*kernel_, *control_, aliases);
  candidates_ = find_candidates(*kernel_, uniformity);
  if (!candidates_.empty()) slice_.emplace(*kernel_, *control_, aliases, uniformity, candidates_);
}

std::optional<Finding> KernelCheck::replay(const Request& request, std::size_t kernels) const {
  const Target target = request.target.value_or(default_target_of(kernel_->language));
  const SearchResult found = search(*slice_, request, target, kernels);
  if (found.worst) return describe_counterexample(subject_, *kernel_, *found.worst, target);
  if (!found.ran_to_end) {
    const auto widest =
        std::ranges::min(candidates_, {}, [&](const Candidate& one) { return kernel_->syncs[one.sync].scope; });
    return describe_doubt(
        subject_, *slice_, widest,
        found.trapped ? "the kernel fails one of its assertions first" : "the replay ran out of steps");
  }
  // A launch that was given has a right to miss a barrier.
  if (request.launch.block != Dimensions{}) return std::nullopt;
  for (const Candidate& candidate : candidates_) {
    if (found.reached[candidate.sync] || kernel_->syncs[candidate.sync].scope == Scope::warp) continue;
    return describe_doubt(subject_, *slice_, candidate, "no launch that was tried reaches it");
  }
  return std::nullopt;
}

Result KernelCheck::run(const Request& request, std::size_t kernels) const {
  if (reason_to_skip_) return {{describe_skip(subject_.name, *reason_to_skip_)}, {.skipped = 1}};
  try {
    if (kernel_ && request.search) Arguments::validate(*kernel_, request.launch);
  } catch (const InputError& error) {
    throw InputError("the kernel " + subject_.name + " " + error.what() + ", or choose another with --kernel");
  }
  std::optional<Finding> finding = slice_ ? replay(request, kernels) : std::nullopt;
  if (!finding) return {{}, {.analysed = 1}};
  return {{std::move(*finding)}, {.analysed = 1, .noted = 1}};
}

}  // namespace whyhang::barrier
