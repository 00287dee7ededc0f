#include "analyzer/barrier/read/spirv_module.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "analyzer/barrier/ir/arithmetic.h"

namespace whyhang::barrier {
namespace {

constexpr std::size_t kHeaderWords = 5;
constexpr std::size_t kMaxScalars = 512;
constexpr std::uint32_t kOpTypeUntypedPointer = 4417;
constexpr std::uint32_t kFirstExtensionOpcode = 4096;

SpirvType scalar_type(unsigned width, Field::Kind kind) {
  const std::uint64_t bytes = std::bit_ceil((width + 7) / 8);
  return {.bytes = bytes, .alignment = bytes, .scalars = {{0, width, kind}}};
}

void append_scalars(SpirvType& whole, const SpirvType& part, std::uint64_t offset) {
  whole.is_too_large |= part.is_too_large || whole.scalars.size() + part.scalars.size() > kMaxScalars;
  if (whole.is_too_large) return;
  for (SpirvType::Scalar scalar : part.scalars) {
    scalar.offset += offset;
    whole.scalars.push_back(scalar);
  }
}

std::uint64_t align_up(std::uint64_t bytes, std::uint64_t alignment) {
  return (bytes + alignment - 1) / alignment * alignment;
}

[[noreturn]] void reject_id(SpirvId id, const char* problem) {
  throw Malformed("SPIR-V id " + std::to_string(id) + " " + problem);
}

}  // namespace

std::uint32_t SpirvInstruction::operator[](std::size_t index) const {
  if (index >= words.size())
    throw Malformed("a SPIR-V instruction with opcode " + std::to_string(opcode()) + " is too short");
  return words[index];
}

std::string_view SpirvInstruction::string_at(std::size_t index) const {
  (*this)[index];
  const std::string_view padded(reinterpret_cast<const char*>(&words[index]), 4 * (words.size() - index));
  return padded.substr(0, padded.find('\0'));
}

SpirvModule::SpirvModule(std::string_view bytes) : words_(bytes.size() / 4) {
  constexpr const char* kCutShort = "the SPIR-V module is cut short";
  if (words_.size() <= kHeaderWords) throw Malformed(kCutShort);
  std::memcpy(words_.data(), bytes.data(), 4 * words_.size());
  for (std::size_t at = kHeaderWords; at < words_.size();) {
    const std::size_t size = words_[at] >> spv::WordCountShift;
    if (size == 0 || size > words_.size() - at) throw Malformed(kCutShort);
    instructions_.push_back({std::span(words_).subspan(at, size)});
    index(instructions_.back());
    at += size;
  }
  if (open_function_ ||
      !std::ranges::all_of(entry_functions_, [&](SpirvId id) { return function_ends_.contains(id); })) {
    throw Malformed(kCutShort);
  }
}

bool SpirvModule::has_result(const SpirvInstruction& instruction) const {
  bool has_id = false;
  bool has_type = false;
  spv::HasResultAndType(static_cast<spv::Op>(instruction.opcode()), &has_id, &has_type);
  // Extensions newer than the headers follow the same pattern.
  return (has_id && has_type) || (instruction.opcode() >= kFirstExtensionOpcode && instruction.size() > 2 && !has_id &&
                                  types_.contains(instruction[1]));
}

void SpirvModule::index(const SpirvInstruction& instruction) {
  const std::size_t position = instructions_.size() - 1;
  const std::uint32_t opcode = instruction.opcode();
  if (has_result(instruction)) definitions_.try_emplace(instruction[2], position);
  switch (opcode) {
    case spv::OpString:
    case spv::OpExtInstImport: definitions_.try_emplace(instruction[1], position); break;
    case spv::OpMemoryModel:
      if (instruction[1] != spv::AddressingModelPhysical64) unsupported_ = "it is not a 64-bit OpenCL or SYCL kernel";
      break;
    case kOpTypeUntypedPointer: unsupported_ = "its SPIR-V has untyped pointers"; break;
    case spv::OpEntryPoint:
      entry_functions_.push_back(instruction[2]);
      entries_.push_back({std::string(instruction.string_at(3)), words_.size()});
      break;
    case spv::OpName:
    case spv::OpDecorate:
    case spv::OpGroupDecorate:
    case spv::OpExecutionMode: decorate(instruction); break;
    case spv::OpFunction:
      open_function_ = instruction[2];
      first_function_ = first_function_.value_or(position);
      break;
    case spv::OpFunctionEnd:
      if (open_function_) function_ends_.try_emplace(*open_function_, position);
      open_function_.reset();
      break;
    default:
      if (!first_function_ && unsupported_ == nullptr) lay_out(instruction);
  }
}

void SpirvModule::decorate(const SpirvInstruction& instruction) {
  SpirvDecorations& target = decorations_[instruction[1]];
  if (instruction.opcode() == spv::OpName) {
    target.name = instruction.string_at(2);
  } else if (instruction.opcode() == spv::OpGroupDecorate) {
    for (std::size_t index = 2; index < instruction.size(); ++index) {
      decorations_[instruction[index]].is_by_value |= target.is_by_value;
      decorations_[instruction[index]].is_packed |= target.is_packed;
    }
  } else if (instruction.opcode() == spv::OpExecutionMode) {
    if (instruction[2] == spv::ExecutionModeLocalSize)
      target.required_block = {instruction[3], instruction[4], instruction[5]};
    if (instruction[2] == spv::ExecutionModeSubgroupSize) target.subgroup_size = instruction[3];
  } else {
    const std::uint32_t decoration = instruction[2];
    if (decoration == spv::DecorationBuiltIn) target.built_in = instruction[3];
    if (decoration == spv::DecorationLinkageAttributes) target.name = instruction.string_at(3);
    target.is_packed |= decoration == spv::DecorationCPacked;
    target.is_constant |= decoration == spv::DecorationConstant;
    target.is_by_value |=
        decoration == spv::DecorationFuncParamAttr && instruction[3] == spv::FunctionParameterAttributeByVal;
  }
}

void SpirvModule::lay_out(const SpirvInstruction& instruction) {
  SpirvType laid_out;
  switch (instruction.opcode()) {
    case spv::OpTypeVoid: break;
    case spv::OpTypeBool: laid_out = scalar_type(1, Field::Kind::integer); break;
    case spv::OpTypeInt:
    case spv::OpTypeFloat:
      laid_out = scalar_type(std::clamp(instruction[2], 1U, 64U),
                             instruction.opcode() == spv::OpTypeInt ? Field::Kind::integer : Field::Kind::real);
      break;
    case spv::OpTypeForwardPointer:
    case spv::OpTypePointer:
      laid_out = scalar_type(64, Field::Kind::pointer);
      laid_out.is_pointer = true;
      laid_out.storage = instruction[2];
      laid_out.element = instruction.opcode() == spv::OpTypePointer ? instruction[3] : 0;
      break;
    case spv::OpTypeVector:
    case spv::OpTypeArray: {
      const bool is_vector = instruction.opcode() == spv::OpTypeVector;
      const SpirvType& element = type(instruction[2]);
      const std::uint64_t count = is_vector ? instruction[3] : constant(instruction[3]).value_or(1);
      laid_out.element = instruction[2];
      laid_out.bytes = element.bytes * (is_vector && count == 3 ? 4 : count);
      laid_out.alignment = std::max<std::uint64_t>(1, is_vector ? laid_out.bytes : element.alignment);
      for (std::uint64_t index = 0; index < std::min(count, kMaxScalars + 1); ++index) {
        append_scalars(laid_out, element, index * element.bytes);
      }
      break;
    }
    case spv::OpTypeStruct:
      for (const SpirvId id : instruction.words.subspan(std::min<std::size_t>(2, instruction.size()))) {
        const SpirvType& member = type(id);
        const std::uint64_t alignment = decorations_of(instruction[1]).is_packed ? 1 : member.alignment;
        const std::uint64_t offset = align_up(laid_out.bytes, alignment);
        laid_out.members.push_back({id, offset});
        append_scalars(laid_out, member, offset);
        laid_out.bytes = offset + member.bytes;
        laid_out.alignment = std::max(laid_out.alignment, alignment);
      }
      laid_out.bytes = align_up(laid_out.bytes, laid_out.alignment);
      break;
    default:
      // Images, events, matrices and the like are handles. Giving other ids a type that is never asked for does no
      // harm.
      if (instruction.opcode() < spv::OpTypeVoid || instruction.size() < 2 || has_result(instruction)) return;
      if (instruction.opcode() > spv::OpTypePipe && instruction.opcode() < kFirstExtensionOpcode) return;
      if (instruction.opcode() == spv::OpDecorateString || instruction.opcode() == spv::OpMemberDecorateString) return;
      laid_out = scalar_type(64, Field::Kind::pointer);
  }
  types_[instruction[1]] = std::move(laid_out);
}

SpirvInstruction SpirvModule::definition_of(SpirvId id) const {
  const auto found = definitions_.find(id);
  if (found == definitions_.end()) reject_id(id, "is used but not defined");
  return instructions_[found->second];
}

const SpirvType& SpirvModule::type(SpirvId id) const {
  const auto found = types_.find(id);
  if (found == types_.end()) reject_id(id, "is used as a type but is none");
  return found->second;
}

std::span<const SpirvInstruction> SpirvModule::function(SpirvId id) const {
  const auto end = function_ends_.find(id);
  if (end == function_ends_.end() || definition_of(id).opcode() != spv::OpFunction)
    reject_id(id, "is called but is no function");
  const std::size_t first = definitions_.at(id);
  return std::span(instructions_).subspan(first, end->second - first);
}

std::optional<std::uint64_t> SpirvModule::constant(SpirvId id) const {
  const SpirvInstruction instruction = definition_of(id);
  switch (instruction.opcode()) {
    case spv::OpConstantFalse:
    case spv::OpConstantNull: return 0;
    case spv::OpConstantTrue: return 1;
    case spv::OpConstant: {
      const std::uint64_t high = instruction.size() > 4 ? instruction[4] : 0;
      return low_bits(instruction[3] | (high << 32U), 8 * std::min<std::uint64_t>(type(instruction[1]).bytes, 8));
    }
    default: return std::nullopt;
  }
}

const SpirvDecorations& SpirvModule::decorations_of(SpirvId id) const {
  static const SpirvDecorations kNone;
  const auto found = decorations_.find(id);
  return found == decorations_.end() ? kNone : found->second;
}

bool SpirvModule::is_global(SpirvId id) const {
  const auto found = definitions_.find(id);
  return found != definitions_.end() && found->second < first_function_.value_or(0);
}

std::optional<Kernel> SpirvModule::lower(std::size_t entry) const {
  if (unsupported_ != nullptr) throw Unsupported(unsupported_);
  return lower_spirv_kernel(*this, entry_functions_.at(entry));
}

std::unique_ptr<Program> read_spirv(std::string_view bytes) { return std::make_unique<SpirvModule>(bytes); }

}  // namespace whyhang::barrier
