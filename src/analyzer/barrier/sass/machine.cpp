#include "analyzer/barrier/sass/machine.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "analyzer/barrier/ir/arithmetic.h"

namespace whyhang::barrier {
namespace {

constexpr std::uint64_t kBankBytes = 1U << 16U;
constexpr std::uint64_t kStackBytes = 1U << 19U;
constexpr std::size_t kLargestTable = 4096;
constexpr std::uint64_t kSharedWindow = 0x7f00'0000;  // the high word of a generic address of shared memory
constexpr std::uint8_t kTableBank = 2;
constexpr std::uint8_t kAddressBank = 4;
constexpr std::uint32_t kNone = ~0U;

// Where the driver puts what it knows of a launch in bank 0, as seen in the code of nvcc 13.
struct LaunchLayout {
  std::uint32_t block_size, grid_size, shared_window, local_window, stack, grid_workspace, is_cluster;
  std::uint32_t cluster_size, inverse_cluster_size, clusters, blocks_in_cluster;
};

constexpr LaunchLayout kAmpere{0x0, 0xc, 0x18, 0x20, 0x28, 0x8c, kNone, kNone, kNone, kNone, kNone};
constexpr LaunchLayout kHopper{0x0, 0xc, 0x18, 0x20, 0x28, 0x44, 0x140, 0x144, 0x150, 0x15c, 0x188};
constexpr LaunchLayout kBlackwell{0x360, 0x370, kNone, 0x2f8, 0x37c, 0x254, 0x36c, 0x2a0, 0x2b0, 0x2c0, 0x2cc};

}  // namespace

Machine::Machine(Builder& target, std::uint32_t architecture, const CubinCode& kernel)
    : builder(target),
      architecture_(architecture),
      kernel_(kernel),
      first_variable_(target.new_registers(kConstantSlot)) {
  Kernel& lifted = builder.kernel();
  const std::uint64_t first = lifted.registers[bank(0)].value + kernel.first_parameter;
  for (const auto& [position, parameter] : kernel.parameters) {
    if (position != lifted.parameters.size()) throw Malformed("a kernel lacks one of its parameters");
    lifted.parameters.push_back(
        {.object = static_cast<ObjectId>(lifted.objects.size()), .is_structure = parameter.bytes > 8});
    lifted.objects.push_back({Space::parameter, first + parameter.offset, parameter.bytes});
  }
  stack_ = builder.new_object(Space::local, kStackBytes);
  lifted.registers[stack_].value += kStackBytes;
  shared_window_ = builder.new_object(Space::shared, 0);
  lifted.registers[shared_window_].value = kSharedWindow;
}

Reg Machine::bank(std::uint8_t number) {
  Reg& address = banks_[number];
  if (address != kUndefined) return address;
  address = builder.new_object(Space::parameter, kBankBytes);
  if (number == kTableBank) builder.kernel().objects.back().contents = kernel_.constants.substr(0, kLargestTable);
  return address;
}

void Machine::set_guard(const SassOperand& guard) {
  guard_ = {};
  if (guard.slot != kConstantSlot) guard_ = {slot(guard.slot), guard.is_inverted};
}

Reg Machine::guard() { return guard_.is_inverted ? builder.negate(guard_.predicate) : guard_.predicate; }

void Machine::end_block() {
  for (const Slot written : std::exchange(written_, {}))
    builder.assign(first_variable_ + written, std::exchange(contents_[written], {}).value);
  guard_ = {};
}

Reg Machine::slot(Slot slot) const {
  if (slot >= kConstantSlot) return builder.constant(0);
  const Content& content = contents_[slot];
  if (content.value == kUndefined) return first_variable_ + slot;
  return content.guard == guard_ ? content.if_guarded : content.value;
}

void Machine::write_slot(Slot slot, Reg value) {
  if (slot >= kConstantSlot) return;
  // Another register may be assigned before this one is.
  if (value - first_variable_ < kConstantSlot) value = builder.emit(Op::copy, 64, value);
  Content& content = contents_[slot];
  if (content.value == kUndefined) written_.push_back(slot);
  Reg merged = value;
  if (guard_.predicate != kUndefined) {
    const bool is_other_side = content.guard == Guard{guard_.predicate, !guard_.is_inverted};
    const Reg old = is_other_side                 ? content.if_guarded
                    : content.value != kUndefined ? content.value
                                                  : first_variable_ + slot;
    merged = guard_.is_inverted ? builder.select(guard_.predicate, old, value)
                                : builder.select(guard_.predicate, value, old);
  }
  content = {merged, guard_, value};
}

void Machine::write_word(const SassOperand& first, unsigned index, Reg value) {
  const bool is_register = first.kind == SassOperand::Kind::reg || first.kind == SassOperand::Kind::predicate;
  if (is_register && first.slot != kConstantSlot && (index == 0 || first.slot + index < kFirstPredicate))
    write_slot(first.slot + index, value);
}

void Machine::write(const SassOperand& operand, Reg value, unsigned width) {
  write_word(operand, 0, value);
  if (width == 64) write_word(operand, 1, builder.emit(Op::shift_right_unsigned, 64, value, builder.constant(32)));
}

Reg Machine::pair(Slot first) {
  return first == kConstantSlot ? builder.constant(0) : builder.emit(Op::join, 64, slot(first), slot(first + 1));
}

Reg Machine::plain(const SassOperand& operand, unsigned width) {
  switch (operand.kind) {
    case SassOperand::Kind::reg: return width == 64 ? pair(operand.slot) : slot(operand.slot);
    case SassOperand::Kind::predicate: return operand.slot == kConstantSlot ? builder.constant(1) : slot(operand.slot);
    case SassOperand::Kind::integer: return builder.constant(low_bits(operand.bits, width));
    case SassOperand::Kind::real: return builder.constant(bits_of_real(std::bit_cast<double>(operand.bits), width));
    case SassOperand::Kind::constant:
      return width == 64 ? builder.emit(Op::join, 64, constant(operand, 32), constant(operand, 32, 4))
                         : constant(operand, 32);
    case SassOperand::Kind::address: return builder.emit(Op::add, 32, slot(operand.slot), slot(operand.uniform_slot));
    default: return builder.opaque({});
  }
}

Reg Machine::integer(const SassOperand& operand, unsigned width) {
  const Reg value = plain(operand, width);
  if (operand.is_negated) return builder.emit(Op::subtract, width, builder.constant(0), value);
  return operand.is_inverted ? builder.emit(Op::bit_xor, width, value, builder.constant(~0ULL)) : value;
}

Reg Machine::real(const SassOperand& operand, unsigned width) {
  const std::uint64_t sign = 1ULL << (width - 1);
  Reg value = operand.kind == SassOperand::Kind::constant && width == 32 ? constant(operand, 32, 0, true)
                                                                         : plain(operand, width);
  if (operand.is_absolute) value = builder.emit(Op::bit_and, width, value, builder.constant(sign - 1));
  return operand.is_negated ? builder.emit(Op::bit_xor, width, value, builder.constant(sign)) : value;
}

Reg Machine::predicate(const SassOperand& operand) {
  if (operand.kind == SassOperand::Kind::predicate && operand.slot == kConstantSlot)
    return builder.constant(operand.is_inverted ? 0 : 1);
  Reg value = plain(operand);
  if (operand.text == "SIGN") value = builder.emit(Op::shift_right_unsigned, 32, value, builder.constant(31));
  return operand.is_inverted ? builder.negate(value) : value;
}

Reg Machine::launch_constant(std::uint64_t offset) {
  const LaunchLayout& layout = architecture_ < 90 ? kAmpere : architecture_ < 100 ? kHopper : kBlackwell;
  const auto is_in = [&](std::uint32_t first, unsigned words) {
    return offset - first < 4ULL * words && offset % 4 == 0;
  };
  const auto along = [&](Special which, std::uint32_t first) { return builder.special(which, (offset - first) / 4); };
  if (is_in(layout.block_size, 3)) return along(Special::block_size, layout.block_size);
  if (is_in(layout.grid_size, 3)) return along(Special::grid_size, layout.grid_size);
  if (is_in(layout.shared_window, 2)) return offset == layout.shared_window ? builder.constant(0) : shared_window_;
  if (is_in(layout.local_window, 2)) return builder.constant(0);
  if (is_in(layout.stack, 1)) return stack_;
  if (is_in(layout.grid_workspace, 2)) return builder.special(Special::grid_workspace);
  if (is_in(layout.is_cluster, 1)) return builder.constant(1);
  if (is_in(layout.cluster_size, 3)) return along(Special::cluster_size, layout.cluster_size);
  if (is_in(layout.inverse_cluster_size, 3)) {
    const Reg real = builder.emit(Op::float_from_int, 32, along(Special::cluster_size, layout.inverse_cluster_size));
    return builder.emit(Op::float_divide, 32, builder.constant(bits_of_real(1, 32)), real);
  }
  if (is_in(layout.clusters, 3))
    return builder.emit(Op::divide_unsigned, 32, along(Special::grid_size, layout.clusters),
                        along(Special::cluster_size, layout.clusters));
  if (is_in(layout.blocks_in_cluster, 1)) return builder.blocks_in_cluster();
  return builder.opaque({});
}

Reg Machine::constant(const SassOperand& operand, unsigned width, std::uint32_t offset, bool is_real) {
  const std::uint64_t fixed = low_bits(operand.bits + offset, 16);
  const Slot index = std::min(operand.slot, operand.uniform_slot);
  // Blackwell has a copy of some of these for each size of cluster, and indexes them by it.
  const bool is_by_cluster =
      architecture_ >= 100 && fixed >= kBlackwell.grid_workspace && fixed <= kBlackwell.blocks_in_cluster;
  const std::uint64_t first_parameter = kernel_.first_parameter == 0 ? kBankBytes : kernel_.first_parameter;
  if (operand.bank == 0 && fixed < first_parameter && (index == kConstantSlot || is_by_cluster))
    return launch_constant(fixed);
  if (index == kConstantSlot && operand.bank == kAddressBank) {
    Reg& global = globals_[fixed / 8];
    if (global == kUndefined) global = builder.new_object(Space::global, 0);
    return fixed % 8 == 0 ? builder.constant(0)
                          : builder.emit(Op::shift_right_unsigned, 64, global, builder.constant(32));
  }
  if (index == kConstantSlot && operand.bank == kTableBank && width == 32 && fixed + 4 <= kernel_.constants.size())
    return builder.constant(record_at<std::uint32_t>(kernel_.constants, fixed, "a constant"));
  const Reg position = index == kConstantSlot ? builder.constant(fixed)
                                              : builder.emit(Op::add, 16, slot(index), builder.constant(fixed));
  return builder.load(builder.emit(Op::add, 64, bank(operand.bank), position), width, is_real ? kRealLoad : 0,
                      Space::parameter);
}

Reg Machine::special(std::string_view name) {
  const unsigned axis = name.ends_with(".Y") ? 1 : name.ends_with(".Z") ? 2 : 0;
  if (name == "SRZ") return builder.constant(0);
  if (name.starts_with("SR_TID.")) return builder.special(Special::thread_id, axis);
  if (name.starts_with("SR_CTAID.")) return builder.special(Special::block_id, axis);
  if (name == "SR_LANEID") return builder.special(Special::lane_id);
  if (name == "SR_CgaCtaId") return builder.special(Special::rank_in_cluster);
  if (name == "SR_SWINHI") return shared_window_;
  if (name == "SR_EQMASK") return builder.lane_mask(kEqual);
  if (name == "SR_LTMASK") return builder.lane_mask(kLess);
  if (name == "SR_LEMASK") return builder.lane_mask(kLess | kEqual);
  if (name == "SR_GTMASK") return builder.lane_mask(kGreater);
  if (name == "SR_GEMASK") return builder.lane_mask(kGreater | kEqual);
  if (name == "SR_CgaSize" || name == "SR_SMEMSZ") return builder.opaque({});
  return builder.special(name == "SR_VIRTUALSMID" ? Special::unknown_of_block : Special::unknown_of_thread);
}

Reg Machine::address(const SassOperand& operand, Space space, bool is_wide) {
  const unsigned width = is_wide ? 64 : 32;
  const auto in_shared = [&](Reg offset, std::uint64_t more) {
    return builder.emit(Op::add, 32, offset, builder.constant(base_of(Space::shared) + more));
  };
  // Beside a uniform pair, a register is a pair only if it says so.
  const bool is_pair = is_wide && (operand.is_wide || operand.uniform_slot == kConstantSlot);
  Reg sum = is_pair   ? pair(operand.slot)
            : is_wide ? builder.emit(Op::zero_extend, 32, slot(operand.slot))
                      : slot(operand.slot);
  if (operand.scale != 1) sum = builder.emit(Op::multiply, width, sum, builder.constant(operand.scale));
  if (operand.uniform_slot != kConstantSlot) {
    const Reg uniform = is_wide ? pair(operand.uniform_slot) : slot(operand.uniform_slot);
    sum = operand.slot == kConstantSlot ? uniform : builder.emit(Op::add, width, sum, uniform);
  }
  if (space == Space::shared) return in_shared(sum, operand.bits);
  if (!is_wide || operand.bits != 0) sum = builder.emit(Op::add, width, sum, builder.constant(operand.bits));
  if (space != Space::any) return sum;
  const Reg high = builder.emit(Op::shift_right_unsigned, 64, sum, builder.constant(32));
  return builder.select(builder.equal(32, high, builder.constant(kSharedWindow)), in_shared(sum, 0), sum);
}

}  // namespace whyhang::barrier
