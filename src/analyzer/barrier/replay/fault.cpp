#include "analyzer/barrier/replay/fault.h"

namespace whyhang::barrier {
namespace {

constexpr const char* kHangsOnIntel =
    "this hangs Intel GPUs before Xe2, whose barriers go on counting a sub-group that has left";

bool is_nvidia(Target target) { return target == Target::nvidia || target == Target::nvidia_pascal; }

// SYCL and OpenCL make no exception for work-items that have left, so every fault is an error.
Effect effect_in_spirv(const Fault& fault, Scope scope, Target target) {
  const auto undefined = [](const char* outcome) {
    return Effect{Severity::error, false, std::string("this is undefined in SYCL and OpenCL; ") + outcome};
  };
  if (scope == Scope::warp) return undefined("expect wrong results");
  if (target == Target::intel_xe && fault.loses_whole_warp) return {Severity::error, true, kHangsOnIntel};
  if (target == Target::nvidia && fault.kind == Fault::Kind::split_warp) {
    return {Severity::error, true, "this is undefined in SYCL and OpenCL, and hangs NVIDIA GPUs since Volta"};
  }
  if (target == Target::cpu) return undefined("a CPU device gives wrong results, and other devices may hang");
  if (target == Target::intel_xe) return undefined("it hangs Intel GPUs before Xe2 once a whole sub-group stays away");
  return undefined("it can give wrong results here, and can hang Intel GPUs before Xe2");
}

Effect effect_of_exit(const Fault& fault, Target target) {
  if (is_nvidia(target)) {
    return {
        Severity::note, false,
        "NVIDIA GPUs release the barrier when the others have left, but the same code is undefined in SYCL and OpenCL"};
  }
  if (target == Target::intel_xe && fault.loses_whole_warp) return {Severity::error, true, kHangsOnIntel};
  return {Severity::warning, false,
          "only NVIDIA promises to release a barrier when the others have left; Intel GPUs before Xe2 can hang"};
}

Effect effect_in_cuda(const Fault& fault, Scope scope, Target target) {
  switch (fault.kind) {
    case Fault::Kind::exit: return effect_of_exit(fault, target);
    case Fault::Kind::too_few:
      return {Severity::error, true,
              "this hangs: a barrier with a count waits for it even if the missing warps have left"};
    case Fault::Kind::outside_mask:
      return {Severity::error, false, "this is undefined: a lane must be in the mask that it passes"};
    case Fault::Kind::split_warp:
      if (target != Target::nvidia)
        return {Severity::error, false,
                "this is undefined; expect wrong results, and a hang on NVIDIA GPUs since Volta"};
      return {Severity::error, true,
              scope == Scope::warp
                  ? "this hangs NVIDIA GPUs since Volta, which wait for every living lane in the mask"
                  : "this is undefined, and can hang NVIDIA GPUs since Volta, depending on the machine code"};
    default:
      if (fault.stays_stuck)
        return {Severity::error, true, "this hangs: each barrier waits for the warps at the other"};
      if (target == Target::intel_xe && fault.loses_whole_warp) return {Severity::error, true, kHangsOnIntel};
      return {Severity::warning, false,
              "this is undefined: the two barriers pair up, so wrong results are more likely than a hang"};
  }
}

}  // namespace

Effect effect_of(const Kernel& kernel, const Fault& fault, Target target) {
  if (fault.kind == Fault::Kind::skipped_by_block) {
    return {Severity::error, true, "this hangs: a grid sync waits for every block, even one that has left"};
  }
  if (fault.race)
    return {Severity::warning, true, "this hangs if the warps come in that order, and nothing rules it out"};
  if (fault.kind == Fault::Kind::endless_wait)
    return {Severity::error, true, "this hangs: every thread that could end the wait has left, or waits too"};
  const Scope scope = kernel.syncs[fault.sync].scope;
  return kernel.language == Language::spirv ? effect_in_spirv(fault, scope, target)
                                            : effect_in_cuda(fault, scope, target);
}

Target default_target_of(Language language) { return language == Language::cuda ? Target::nvidia : Target::intel_xe; }

std::uint32_t default_subgroup_size_of(Target target) {
  return is_nvidia(target) ? kWarpSize : target == Target::amd ? 64 : 16;
}

}  // namespace whyhang::barrier
