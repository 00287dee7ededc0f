#include "analyzer/barrier/read/spirv_lines.h"

#include <spirv/unified1/NonSemanticShaderDebugInfo100.h>

namespace whyhang::barrier {
namespace {

constexpr std::size_t kDeepestInlining = 64;
constexpr std::size_t kFirstOperand = 5;  // of an OpExtInst

std::string_view set_of(const SpirvModule& module, const SpirvInstruction& instruction) {
  return module.definition_of(instruction[3]).string_at(2);
}

}  // namespace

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
  if (set.find("ebug") == std::string_view::npos) return set.starts_with("NonSemantic");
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
  for (auto frame = chain.rbegin(); frame != chain.rend(); ++frame) {
    frame->caller = place;
    place = builder.new_place(*frame);
  }
  return place;
}

}  // namespace whyhang::barrier
