// Lowers a SPIR-V kernel's parameters, control flow and calls, which are inlined.
#include <algorithm>
#include <utility>

#include "analyzer/barrier/read/spirv_frame.h"
#include "analyzer/barrier/read/spirv_lines.h"

namespace whyhang::barrier {
namespace {

constexpr std::size_t kDeepestSpirvCall = 128;
constexpr std::size_t kMaxSpirvInstructions = 20'000'000;
constexpr std::uint64_t kLocalArgumentBytes = 1U << 20U;

// Reserved names belong to the device's own library, whose mathematics and instrumentation wait for nobody.
bool is_harmless_import(std::string_view name) {
  const auto has = [&](std::string_view part) { return name.find(part) != std::string_view::npos; };
  if (has("__itt_")) return true;
  return (name.starts_with("__") || name.starts_with("llvm.") || has("__spirv_")) && !has("arrier") && !has("Group");
}

class SpirvFunctionLowerer {
 public:
  SpirvFunctionLowerer(SpirvKernelState& state, SpirvId function, PlaceId caller)
      : state_(state),
        builder_(state.builder),
        frame_(state),
        lines_(state.module, caller),
        code_(state.module.function(function)) {
    state_.call_stack.push_back(function);
  }

  // Leaves the builder where the function has returned, and gives its result.
  Regs run(const std::vector<Regs>& arguments) {
    state_.instructions_read += code_.size();
    if (state_.instructions_read > kMaxSpirvInstructions)
      throw Unsupported("it is too large once its calls are inlined");
    return_block_ = builder_.new_block();
    result_.resize(frame_.scalars_of(code_.front()[1]).size());
    for (Reg& reg : result_) reg = builder_.new_registers();
    find_phis();
    std::size_t argument = 0;
    for (const SpirvInstruction& instruction : code_.subspan(1)) {
      if (instruction.opcode() != spv::OpFunctionParameter) {
        lower(instruction);
      } else if (argument < arguments.size()) {
        frame_.define(instruction[2], arguments[argument++]);
      }
    }
    for (const auto& [id, label] : labels_) {
      if (!label.is_defined) throw Malformed("SPIR-V id " + std::to_string(id) + " is jumped to but is no label");
    }
    builder_.enter(return_block_);
    state_.call_stack.pop_back();
    return result_;
  }

 private:
  BlockId block_at(SpirvId label) { return builder_.block_of(labels_[label]); }

  // A phi becomes a variable that each predecessor sets, from which prepare() builds the phi again.
  void find_phis() {
    for (const SpirvInstruction& instruction : code_) {
      if (instruction.opcode() != spv::OpPhi) continue;
      Regs& variable = phi_variables_[instruction[2]];
      variable.resize(frame_.scalars_of(instruction[1]).size());
      for (Reg& reg : variable) reg = builder_.new_registers();
      for (std::size_t index = 3; index < instruction.size(); index += 2) {
        phi_inputs_[instruction[index + 1]].emplace_back(instruction[2], instruction[index]);
      }
    }
  }

  void assign_all(const Regs& targets, SpirvId value) {
    for (std::size_t index = 0; index < targets.size(); ++index)
      builder_.assign(targets[index], frame_.value(value, index));
  }

  void set_phis() {
    for (const auto& [phi, value] : phi_inputs_[current_label_]) assign_all(phi_variables_[phi], value);
  }

  void enter_label(SpirvId id) {
    const BlockId block = block_at(id);
    if (std::exchange(labels_[id].is_defined, true))
      throw Malformed("SPIR-V id " + std::to_string(id) + " is defined twice");
    if (current_label_ == 0) builder_.jump(block);
    builder_.enter(block);
    current_label_ = id;
  }

  void lower_switch(const SpirvInstruction& instruction) {
    const unsigned width = frame_.width_of(instruction[1]);
    const std::size_t words = width > 32 ? 2 : 1;
    const PlaceId place = lines_.here(builder_);
    for (std::size_t index = 3; index < instruction.size(); index += words + 1) {
      const std::uint64_t high = words == 2 ? instruction[index + 1] : 0;
      const Reg literal = builder_.constant(instruction[index] | (high << 32U));
      const Reg is_chosen = builder_.equal(width, frame_.value(instruction[1]), literal);
      const BlockId otherwise = builder_.new_block();
      builder_.branch(is_chosen, block_at(instruction[index + words]), otherwise, place);
      builder_.enter(otherwise);
    }
    builder_.jump(block_at(instruction[2]));
  }

  void lower_call(const SpirvInstruction& instruction) {
    const SpirvId callee = instruction[3];
    const std::string_view name = state_.module.decorations_of(callee).name;
    if (name.ends_with("assert_fail")) return builder_.end(Ending::trap);
    std::vector<Regs> arguments;
    for (std::size_t index = 4; index < instruction.size(); ++index)
      arguments.push_back(frame_.values(instruction[index]));
    const auto is_label = [](const SpirvInstruction& other) { return other.opcode() == spv::OpLabel; };
    if (std::ranges::none_of(state_.module.function(callee), is_label)) {
      if (!is_harmless_import(name)) throw Unsupported::external_call();
      Regs inputs;
      for (const Regs& argument : arguments) inputs.insert(inputs.end(), argument.begin(), argument.end());
      return frame_.define_opaque(instruction, inputs);
    }
    if (std::ranges::count(state_.call_stack, callee) > 0 || state_.call_stack.size() > kDeepestSpirvCall) {
      throw Unsupported("it is recursive");
    }
    frame_.define(instruction[2], SpirvFunctionLowerer(state_, callee, lines_.here(builder_)).run(arguments));
  }

  void lower(const SpirvInstruction& instruction) {
    switch (instruction.opcode()) {
      case spv::OpLabel: return enter_label(instruction[1]);
      case spv::OpPhi: return frame_.define(instruction[2], phi_variables_[instruction[2]]);
      case spv::OpBranch: set_phis(); return builder_.jump(block_at(instruction[1]));
      case spv::OpBranchConditional:
        set_phis();
        return builder_.branch(frame_.value(instruction[1]), block_at(instruction[2]), block_at(instruction[3]),
                               lines_.here(builder_));
      case spv::OpSwitch: set_phis(); return lower_switch(instruction);
      case spv::OpReturnValue: assign_all(result_, instruction[1]); return builder_.jump(return_block_);
      case spv::OpReturn: return builder_.jump(return_block_);
      case spv::OpUnreachable: return builder_.end(Ending::trap);
      case spv::OpFunctionCall: return lower_call(instruction);
      case spv::OpFunctionPointerCallINTEL: throw Unsupported("it calls through a pointer");
      case spv::OpAsmCallINTEL: throw Unsupported("it has inline assembly");
      case spv::OpMemoryNamedBarrier: throw Unsupported("it uses a named barrier, which is not modelled in SPIR-V");
      default: break;
    }
    if (lines_.follow(instruction)) return;
    if (is_spirv_sync(instruction)) return lower_spirv_sync(frame_, instruction, lines_.here(builder_));
    if (lower_spirv_memory_access(frame_, instruction)) return;
    if (state_.module.has_result(instruction)) lower_spirv_arithmetic(frame_, instruction);
  }

  SpirvKernelState& state_;
  Builder& builder_;
  SpirvFrame frame_;
  SpirvLines lines_;
  std::span<const SpirvInstruction> code_;
  std::map<SpirvId, Label> labels_;
  std::unordered_map<SpirvId, Regs> phi_variables_;
  std::unordered_map<SpirvId, std::vector<std::pair<SpirvId, SpirvId>>> phi_inputs_;  // by predecessor: phi, value
  SpirvId current_label_ = 0;
  BlockId return_block_ = 0;
  Regs result_;
};

Regs lower_spirv_parameter(SpirvKernelState& state, SpirvId function, const SpirvInstruction& declaration) {
  Builder& builder = state.builder;
  const SpirvDecorations& decorations = state.module.decorations_of(declaration[2]);
  const SpirvType& declared = state.module.type(declaration[1]);
  const bool is_by_value = decorations.is_by_value && declared.is_pointer;
  const SpirvType& type = is_by_value ? state.module.type(declared.element) : declared;
  const Reg address = builder.new_parameter(type.bytes, is_by_value || type.scalars.size() > 1);
  const std::string_view name = name_of_parameter(state.module, function, declaration[2]);
  Regs regs;
  for (const SpirvType::Scalar& scalar : type.scalars) {
    const unsigned width = stored_width(scalar.width);
    builder.kernel().parameters.back().fields.push_back(
        {scalar.offset, width / 8, scalar.kind, std::string(type.scalars.size() == 1 ? name : "")});
    if (!is_by_value)
      regs.push_back(builder.load(builder.offset(address, scalar.offset), width, scalar.kind == Field::Kind::real));
  }
  if (is_by_value) return {address};
  const bool is_local_memory = type.is_pointer && type.storage == spv::StorageClassWorkgroup;
  return is_local_memory ? Regs{builder.new_object(Space::shared, kLocalArgumentBytes)} : regs;
}

}  // namespace

Kernel lower_spirv_kernel(const SpirvModule& module, SpirvId function) {
  SpirvKernelState state{module};
  Builder& builder = state.builder;
  std::vector<Regs> arguments;
  for (const SpirvInstruction& instruction : module.function(function)) {
    if (instruction.opcode() == spv::OpFunctionParameter)
      arguments.push_back(lower_spirv_parameter(state, function, instruction));
  }
  const BlockId body = builder.new_block();
  builder.enter(body);
  SpirvFunctionLowerer(state, function, kNowhere).run(arguments);
  builder.end(Ending::leave);
  builder.enter(0);
  builder.jump(body);
  Kernel& kernel = builder.kernel();
  kernel.required_block = module.decorations_of(function).required_block;
  kernel.required_subgroup_size = module.decorations_of(function).subgroup_size;
  return std::move(kernel);
}

}  // namespace whyhang::barrier
