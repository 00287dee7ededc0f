// The index of a SPIR-V module: where each id is defined, the layout of its types, and its decorations.
#pragma once

#define SPV_ENABLE_UTILITY_CODE
#include <span>
#include <spirv/unified1/spirv.hpp>
#include <unordered_map>

#include "analyzer/barrier/read/program.h"

namespace whyhang::barrier {

using SpirvId = std::uint32_t;

// Indices count from the word with the opcode. One past the end throws Malformed.
struct SpirvInstruction {
  std::span<const std::uint32_t> words;

  std::uint32_t opcode() const { return words[0] & spv::OpCodeMask; }
  std::size_t size() const { return words.size(); }
  std::uint32_t operator[](std::size_t index) const;
  std::string_view string_at(std::size_t index) const;
};

struct SpirvType {
  struct Member {
    SpirvId type = 0;
    std::uint64_t offset = 0;
  };

  // A value is lowered to a register for each of these.
  struct Scalar {
    std::uint32_t offset = 0;
    unsigned width = 0;
    Field::Kind kind{};
  };

  std::uint64_t bytes = 0;
  std::uint64_t alignment = 1;
  SpirvId element = 0;  // of an array or a vector; what a pointer points to
  std::uint32_t storage = 0;
  bool is_pointer = false;
  std::vector<Member> members;
  std::vector<Scalar> scalars;
  bool is_too_large = false;  // to be held in registers
};

struct SpirvDecorations {
  std::string_view name;
  std::optional<std::uint32_t> built_in;
  bool is_packed = false;
  bool is_constant = false;
  bool is_by_value = false;
  Dimensions required_block{};
  std::uint32_t subgroup_size = 0;
};

class SpirvModule : public Program {
 public:
  explicit SpirvModule(std::string_view bytes);

  std::optional<Kernel> lower(std::size_t entry) const override;

  // These throw Malformed if the id is not what it should be.
  SpirvInstruction definition_of(SpirvId id) const;
  const SpirvType& type(SpirvId id) const;
  const SpirvType& type_of(SpirvId value) const { return type(definition_of(value)[1]); }
  // From its OpFunction to just before its OpFunctionEnd.
  std::span<const SpirvInstruction> function(SpirvId id) const;

  std::optional<std::uint64_t> constant(SpirvId id) const;
  const SpirvDecorations& decorations_of(SpirvId id) const;
  bool is_global(SpirvId id) const;
  bool has_result(const SpirvInstruction& instruction) const;

 private:
  void index(const SpirvInstruction& instruction);
  void decorate(const SpirvInstruction& instruction);
  void lay_out(const SpirvInstruction& instruction);

  std::vector<std::uint32_t> words_;
  std::vector<SpirvInstruction> instructions_;
  std::unordered_map<SpirvId, std::size_t> definitions_;
  std::unordered_map<SpirvId, std::size_t> function_ends_;
  std::unordered_map<SpirvId, SpirvType> types_;
  std::unordered_map<SpirvId, SpirvDecorations> decorations_;
  std::vector<SpirvId> entry_functions_;
  std::optional<SpirvId> open_function_;
  std::optional<std::size_t> first_function_;
  const char* unsupported_ = nullptr;
};

Kernel lower_spirv_kernel(const SpirvModule& module, SpirvId function);

}  // namespace whyhang::barrier
