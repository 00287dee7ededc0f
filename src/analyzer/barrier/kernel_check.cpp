#include "analyzer/barrier/kernel_check.h"

#include <algorithm>

#include "analyzer/barrier/analysis/spins.h"
#include "analyzer/barrier/ir/prepare.h"
#include "analyzer/barrier/replay/arguments.h"

namespace whyhang::barrier {

namespace {

bool may_wait(const Kernel& kernel) {
  const auto may_poll = [](const Instruction& instruction) {
    return instruction.op == Op::atomic || (instruction.op == Op::load && (instruction.detail & kVolatileLoad) != 0);
  };
  return !kernel.syncs.empty() || std::ranges::any_of(kernel.blocks, [&](const Block& block) {
    return std::ranges::any_of(block.code, may_poll);
  });
}

bool has_barriers(const Kernel& kernel) {
  return std::ranges::any_of(kernel.syncs, [](const Sync& sync) { return sync.scope != Scope::warp; });
}

}  // namespace

KernelCheck::KernelCheck(std::shared_ptr<const Program> program, std::size_t entry, Subject subject)
    : program_(std::move(program)), entry_(entry), subject_(std::move(subject)) {
  try {
    kernel_ = program_->lower(entry);
    if (kernel_ && may_wait(*kernel_)) analyse();
  } catch (const Unsupported& unsupported) {
    reason_to_skip_ = unsupported;
  }
}

void KernelCheck::analyse() {
  prepare(*kernel_);
  const Aliases aliases(*kernel_);
  recognise_grid_syncs(*kernel_, aliases);
  control_.emplace(*kernel_);
  recognise_spins(*kernel_, *control_, aliases);
  const Uniformity uniformity(*kernel_, *control_, aliases);
  candidates_ = find_candidates(*kernel_, *control_, uniformity);
  if (!candidates_.empty()) slice_.emplace(*kernel_, *control_, aliases, uniformity, candidates_);
}

Subject KernelCheck::subject_with_places() const {
  Subject subject = subject_;
  subject.places = program_->places_of(entry_, *kernel_);
  return subject;
}

std::optional<Doubt> KernelCheck::doubt_of(const SearchResult& found, const Request& request) const {
  if (!found.ran_to_end) {
    if (found.doubt && found.doubt->reason != kSpinsOnUnknownMemory) return found.doubt;
    const auto widest =
        std::ranges::min(candidates_, {}, [&](const Candidate& one) { return kernel_->syncs[one.sync].scope; });
    return Doubt{widest.sync,
                 found.trapped ? "the kernel fails one of its assertions first" : "the replay ran out of steps"};
  }
  // A launch that was given has a right to miss a barrier.
  if (request.launch.block != Dimensions{}) return found.doubt;
  std::optional<Doubt> doubt = found.doubt;
  for (const Candidate& candidate : candidates_) {
    const Sync& sync = kernel_->syncs[candidate.sync];
    if (found.reached[candidate.sync] || sync.scope == Scope::warp || candidate.is_retry) continue;
    // Machine code reuses registers under guards, which makes many a branch seem to depend on a thread's old values.
    const auto is_uniform = [&](BlockId branch) { return slice_->branch_scopes[branch] <= Scope::block; };
    if (sync.is_taken_as_converged && !slice_->has_warp_roles &&
        (!sync.has_guard || std::ranges::all_of(control_->deciders[candidate.block], is_uniform)))
      continue;
    if (sync.kind != Sync::Kind::spin) return Doubt{candidate.sync, "no launch that was tried reaches it"};
    if (!doubt) doubt = {candidate.sync, kSpinsOnUnknownMemory};
  }
  return doubt;
}

std::optional<Finding> KernelCheck::replay(const Request& request, std::size_t kernels) const {
  const Target target = request.target.value_or(default_target_of(kernel_->language));
  const SearchResult found = search(*slice_, request, target, kernels);
  if (found.worst) return describe_counterexample(subject_with_places(), *kernel_, *found.worst, target);
  const std::optional<Doubt> doubt = doubt_of(found, request);
  return doubt ? std::optional(describe_doubt(subject_with_places(), *slice_, *doubt)) : std::nullopt;
}

Result KernelCheck::run(const Request& request, std::size_t kernels) const {
  if (reason_to_skip_) return {{describe_skip(subject_.name, *reason_to_skip_)}, {.skipped = 1}};
  try {
    if (kernel_ && request.search) Arguments::validate(*kernel_, request.launch);
  } catch (const InputError& error) {
    throw InputError("the kernel " + subject_.name + " " + error.what() + ", or choose another with --kernel");
  }
  std::optional<Finding> finding = slice_ ? replay(request, kernels) : std::nullopt;
  if (!finding) return {{}, {.analysed = 1, .without_barriers = kernel_ && has_barriers(*kernel_) ? 0U : 1U}};
  const KernelTally tally{.analysed = 1, .noted = 1, .unsettled = finding->witness ? 0U : 1U};
  return {{std::move(*finding)}, tally};
}

}  // namespace whyhang::barrier
