#include "analyzer/barrier/read/spirv_lines.h"

#include <spirv/unified1/NonSemanticShaderDebugInfo100.h>

namespace whyhang::barrier {
namespace {

constexpr std::size_t kDeepestInlining = 64;
constexpr std::size_t kFirstOperand = 5;  // of an OpExtInst

std::string_view set_of(const SpirvModule& module, const SpirvInstruction& instruction) {
  return module.definition_of(instruction[3]).string_at(2);
}

bool is_debug_set(std::string_view set) {
  return set.find("DebugInfo") != std::string_view::npos || set == "SPIRV.debug";
}

// Unoptimised code declares a variable and stores the parameter in it.
std::string_view declared_name_of(const SpirvModule& module, SpirvId function, SpirvId value) {
  if (!module.decorations_of(value).name.empty()) return module.decorations_of(value).name;
  SpirvId variable = value;
  for (const SpirvInstruction& instruction : module.function(function)) {
    if (instruction.opcode() == spv::OpStore && instruction[2] == value && variable == value) {
      const SpirvInstruction pointer = module.definition_of(instruction[1]);
      variable = pointer.opcode() == spv::OpPtrCastToGeneric ? pointer[3] : instruction[1];
    }
    if (instruction.opcode() != spv::OpExtInst || instruction.size() <= kFirstOperand + 1) continue;
    const bool declares = instruction[4] == NonSemanticShaderDebugInfo100DebugDeclare;
    if (!declares && instruction[4] != NonSemanticShaderDebugInfo100DebugValue) continue;
    if (instruction[kFirstOperand + 1] != (declares ? variable : value) || !is_debug_set(set_of(module, instruction)))
      continue;
    const SpirvInstruction declaration = module.definition_of(instruction[kFirstOperand]);
    if (declaration.size() > kFirstOperand) return module.definition_of(declaration[kFirstOperand]).string_at(2);
  }
  return {};
}

}  // namespace

std::string_view name_of_parameter(const SpirvModule& module, SpirvId function, SpirvId parameter) {
  std::string_view name = declared_name_of(module, function, parameter);
  // An entry point is often a wrapper that passes its parameters on.
  for (const SpirvInstruction& call : module.function(function)) {
    if (!name.empty() || call.opcode() != spv::OpFunctionCall) continue;
    const auto callee = module.function(call[3]);
    for (std::size_t index = 4; index < call.size() && index - 3 < callee.size(); ++index) {
      const SpirvInstruction& inner = callee[index - 3];
      if (call[index] == parameter && inner.opcode() == spv::OpFunctionParameter)
        name = declared_name_of(module, call[3], inner[2]);
    }
  }
  return name.substr(name.starts_with("_arg_") ? 5 : 0);
}

bool SpirvLines::follow(const SpirvInstruction& instruction) {
  const auto move_to = [&](SpirvId source, std::uint64_t line) {
    if (line == 0) return;
    source_ = source;
    line_ = static_cast<std::uint32_t>(line);
    inlined_at_ = scope_inlined_at_;
  };
  if (instruction.opcode() == spv::OpLine) move_to(instruction[1], instruction[2]);
  if (instruction.opcode() != spv::OpExtInst) return instruction.opcode() == spv::OpLine;
  const std::string_view set = set_of(module_, instruction);
  if (!is_debug_set(set)) return set.starts_with("NonSemantic");
  if (instruction[4] == NonSemanticShaderDebugInfo100DebugScope) {
    scope_inlined_at_ = instruction.size() > kFirstOperand + 1 ? instruction[kFirstOperand + 1] : 0;
    // The older sets put OpLine before the scope that it belongs to.
    if (!set.starts_with("NonSemantic")) inlined_at_ = scope_inlined_at_;
  } else if (instruction[4] == NonSemanticShaderDebugInfo100DebugLine) {
    move_to(instruction[kFirstOperand], module_.constant(instruction[kFirstOperand + 1]).value_or(0));
  }
  return true;
}

// Takes a string, a source, or a scope that has a source.
std::string_view SpirvLines::file_of(SpirvId id) const {
  for (int step = 0; step < 3; ++step) {
    const SpirvInstruction definition = module_.definition_of(id);
    if (definition.opcode() == spv::OpString) return definition.string_at(2);
    if (definition.opcode() != spv::OpExtInst || definition.size() <= kFirstOperand) break;
    id = definition[kFirstOperand + (definition[4] == NonSemanticShaderDebugInfo100DebugFunction ? 2 : 0)];
  }
  return {};
}

PlaceId SpirvLines::here(Builder& builder) const {
  if (line_ == 0) return caller_;
  std::vector<Place> chain{{file_of(source_), line_}};
  for (SpirvId id = inlined_at_; id != 0 && chain.size() < kDeepestInlining;) {
    const SpirvInstruction call = module_.definition_of(id);
    if (call.opcode() != spv::OpExtInst || call[4] != NonSemanticShaderDebugInfo100DebugInlinedAt) break;
    // Numbers are constants in the NonSemantic sets and literals in the older ones. Version 200 adds a column.
    const std::string_view set = set_of(module_, call);
    const std::uint64_t line =
        set.starts_with("NonSemantic") ? module_.constant(call[kFirstOperand]).value_or(0) : call[kFirstOperand];
    const bool has_column = set.ends_with(".200") && module_.constant(call[kFirstOperand + 1]).has_value();
    const std::size_t scope = kFirstOperand + (has_column ? 2 : 1);
    if (line != 0) chain.push_back({file_of(call[scope]), static_cast<std::uint32_t>(line)});
    id = call.size() > scope + 1 ? call[scope + 1] : 0;
  }
  PlaceId place = caller_;
  for (; !chain.empty(); chain.pop_back()) {
    chain.back().caller = place;
    place = builder.new_place(chain.back());
  }
  return place;
}

}  // namespace whyhang::barrier
