// Lowers SPIR-V barriers and the group operations that every work-item of their group must reach. The NonUniform
// operations are not among those: they are made for divergent code.

#include "analyzer/barrier/read/spirv_frame.h"

namespace whyhang::barrier {
namespace {

std::optional<Op> group_combiner_of(std::uint32_t opcode) {
  switch (opcode) {
    case spv::OpGroupIAdd: return Op::add;
    case spv::OpGroupIMulKHR: return Op::multiply;
    case spv::OpGroupUMin: return Op::min_unsigned;
    case spv::OpGroupSMin: return Op::min_signed;
    case spv::OpGroupUMax: return Op::max_unsigned;
    case spv::OpGroupSMax: return Op::max_signed;
    case spv::OpGroupFAdd: return Op::float_add;
    case spv::OpGroupFMulKHR: return Op::float_multiply;
    case spv::OpGroupFMin: return Op::float_min;
    case spv::OpGroupFMax: return Op::float_max;
    case spv::OpGroupBitwiseAndKHR:
    case spv::OpGroupLogicalAndKHR: return Op::bit_and;
    case spv::OpGroupBitwiseOrKHR:
    case spv::OpGroupLogicalOrKHR: return Op::bit_or;
    case spv::OpGroupBitwiseXorKHR:
    case spv::OpGroupLogicalXorKHR: return Op::bit_xor;
    default: return std::nullopt;
  }
}

bool is_intel_shuffle(std::uint32_t opcode) {
  return opcode >= spv::OpSubgroupShuffleINTEL && opcode <= spv::OpSubgroupShuffleXorINTEL;
}

class SpirvSyncLowerer {
 public:
  SpirvSyncLowerer(SpirvFrame& frame, const SpirvInstruction& instruction, PlaceId place)
      : frame_(frame), builder_(frame.builder), in_(instruction), sync_{.place = place} {}

  void lower() {
    const std::uint32_t opcode = in_.opcode();
    if (is_intel_shuffle(opcode)) return lower_shuffle();
    const bool has_result = frame_.module.has_result(in_);
    const auto scope = frame_.module.constant(in_[has_result ? 3 : 1]);
    if (!scope) throw Unsupported("the scope of one of its barriers is not a constant");
    if (*scope > spv::ScopeSubgroup) return;
    sync_.scope = *scope == spv::ScopeSubgroup    ? Scope::warp
                  : *scope == spv::ScopeWorkgroup ? Scope::block
                                                  : Scope::grid;
    if (!has_result || opcode == spv::OpGroupAsyncCopy) {
      const bool is_copy = opcode == spv::OpGroupAsyncCopy || opcode == spv::OpGroupWaitEvents;
      sync_.name = is_copy ? "group copy" : sync_.scope == Scope::warp ? "sub-group barrier" : "barrier";
      builder_.sync(sync_, 32, {});
    } else if (opcode == spv::OpGroupBroadcast) {
      lower_broadcast();
    } else if (opcode == spv::OpGroupAll || opcode == spv::OpGroupAny) {
      lower_reduction("vote", opcode == spv::OpGroupAll ? Op::bit_and : Op::bit_or, spv::GroupOperationReduce, in_[4]);
    } else {
      lower_reduction(in_[4] == spv::GroupOperationReduce ? "reduction" : "scan", *group_combiner_of(opcode), in_[4],
                      in_[5]);
    }
  }

 private:
  Regs exchange(SpirvId value, Reg lane) {
    Regs results;
    for (const Reg component : frame_.values(value))
      results.push_back(builder_.sync(sync_, frame_.width_of(value), {component, lane}));
    return results;
  }

  void lower_reduction(std::string_view name, Op combine, std::uint32_t operation, SpirvId value) {
    sync_.name = name;
    sync_.combine = combine;
    sync_.exchange = operation == spv::GroupOperationReduce          ? Exchange::reduce
                     : operation == spv::GroupOperationInclusiveScan ? Exchange::inclusive_scan
                                                                     : Exchange::exclusive_scan;
    frame_.define(in_[2], exchange(value, kUndefined));
  }

  void lower_broadcast() {
    const Regs& id = frame_.values(in_[5]);
    Reg linear = builder_.constant(0);
    for (std::size_t axis = std::min<std::size_t>(id.size(), 3); axis-- > 0;) {
      const Reg scaled = builder_.emit(Op::multiply, 32, linear, builder_.special(Special::block_size, axis));
      linear = builder_.emit(Op::add, 32, scaled, id[axis]);
    }
    sync_.name = "broadcast";
    sync_.exchange = Exchange::read_lane;
    frame_.define(in_[2], exchange(in_[4], linear));
  }

  // Shifts take two values: one for lanes within the sub-group, and one for those past its end.
  void lower_shuffle() {
    const std::uint32_t opcode = in_.opcode();
    sync_.scope = Scope::warp;
    sync_.name = "shuffle";
    sync_.exchange = Exchange::read_lane;
    const Reg operand = frame_.value(in_[in_.size() - 1]);
    const Reg own = builder_.special(Special::lane_id);
    if (opcode == spv::OpSubgroupShuffleINTEL) return frame_.define(in_[2], exchange(in_[3], operand));
    if (opcode == spv::OpSubgroupShuffleXorINTEL)
      return frame_.define(in_[2], exchange(in_[3], builder_.emit(Op::bit_xor, 32, own, operand)));
    const bool goes_down = opcode == spv::OpSubgroupShuffleDownINTEL;
    const Reg size = builder_.special(Special::warp_size);
    const Reg wanted = builder_.emit(goes_down ? Op::add : Op::subtract, 32, own, operand);
    const Reg lane = builder_.emit(Op::remainder_unsigned, 32, wanted, size);
    Regs results = exchange(in_[goes_down ? 3 : 4], lane);
    if (in_[3] != in_[4]) {
      const Regs beyond = exchange(in_[goes_down ? 4 : 3], lane);
      const Reg is_within = builder_.emit_with(Op::compare_unsigned, 32, kLess, wanted, size);
      for (std::size_t index = 0; index < std::min(results.size(), beyond.size()); ++index) {
        results[index] = builder_.select(is_within, results[index], beyond[index]);
      }
    }
    frame_.define(in_[2], results);
  }

  SpirvFrame& frame_;
  Builder& builder_;
  const SpirvInstruction& in_;
  Sync sync_;
};

}  // namespace

bool is_spirv_sync(const SpirvInstruction& instruction) {
  const std::uint32_t opcode = instruction.opcode();
  return opcode == spv::OpControlBarrier || opcode == spv::OpControlBarrierWaitINTEL ||
         (opcode >= spv::OpGroupAsyncCopy && opcode <= spv::OpGroupBroadcast) || is_intel_shuffle(opcode) ||
         group_combiner_of(opcode).has_value();
}

void lower_spirv_sync(SpirvFrame& frame, const SpirvInstruction& instruction, PlaceId place) {
  SpirvSyncLowerer(frame, instruction, place).lower();
}

}  // namespace whyhang::barrier
