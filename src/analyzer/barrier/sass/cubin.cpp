#include "analyzer/barrier/sass/cubin.h"

#include <algorithm>

namespace whyhang::barrier {
namespace {

constexpr unsigned char kCudaEntry = 0x10;  // in a symbol's st_other
constexpr unsigned char kAbiOfCuda13 = 8;
constexpr std::uint64_t kBarriersInFlags = 0x1fU << 20U;  // of a section, before there was an attribute
constexpr std::uint32_t kMaxBlockThreads = 1024;
constexpr const char* kAttribute = "an attribute of a kernel";

// The names are cuobjdump's, without `EIATTR_`.
enum class Attribute : std::uint8_t {
  max_threads = 0x05,
  param_cbank = 0x0a,
  reqntid = 0x10,
  kparam_info = 0x17,
  coop_group_instr_offsets = 0x28,
  regcount = 0x2f,
  indirect_branch_targets = 0x34,
  num_mbarriers = 0x38,
  mbarrier_instr_offsets = 0x39,
  cta_per_cluster = 0x3d,
  kparam_info_v2 = 0x45,
  num_barriers = 0x4c,
  reg_reconfig = 0x54,
  annotations = 0x55,
};

std::uint32_t word_at(std::string_view value, std::size_t index) {
  return record_at<std::uint32_t>(value, 4 * index, kAttribute);
}

Dimensions dimensions_in(std::string_view value) {
  Dimensions dimensions{};
  for (std::size_t axis = 0; axis < 3; ++axis)
    dimensions[axis] = std::clamp(word_at(value, axis), 1U, kMaxBlockThreads);
  return dimensions;
}

void read_attribute(Attribute attribute, std::string_view value, CubinCode& code) {
  constexpr std::uint32_t kHalf = 0xffff;
  constexpr std::uint32_t kSpill = 1;
  const std::size_t words = value.size() / 4;
  switch (attribute) {
    case Attribute::max_threads: {
      const auto [x, y, z] = dimensions_in(value);
      code.max_threads = std::min(x * y * z, kMaxBlockThreads);
      break;
    }
    case Attribute::reqntid: code.required_block = dimensions_in(value); break;
    case Attribute::cta_per_cluster:
      code.required_cluster = dimensions_in(value);
      code.may_sync = true;
      break;
    case Attribute::param_cbank: code.first_parameter = word_at(value, 1) & kHalf; break;
    case Attribute::kparam_info:
      code.parameters[word_at(value, 1) & kHalf] = {word_at(value, 1) >> 16U, word_at(value, 2) >> 18U};
      break;
    case Attribute::kparam_info_v2:
      code.parameters[word_at(value, 1) & kHalf] = {word_at(value, 1) >> 16U, word_at(value, 2) & kHalf};
      break;
    case Attribute::annotations:
      for (std::size_t index = 0; index + 1 < words && word_at(value, index) == kSpill; index += 2)
        code.spills.push_back(word_at(value, index + 1));
      break;
    case Attribute::indirect_branch_targets:
      for (std::size_t index = 0; index < words;) {
        std::vector<std::uint32_t>& targets = code.branch_targets[word_at(value, index)];
        std::uint32_t count = word_at(value, index + 2);
        for (index += 3; count > 0; --count) targets.push_back(word_at(value, index++));
      }
      break;
    case Attribute::mbarrier_instr_offsets:  // an offset, two words of the address, and a kind that is zero for init
      for (std::size_t index = 0; index + 3 < words; index += 4) {
        if ((word_at(value, index + 3) & 0xffU) == 0) code.mbarrier_inits.push_back(word_at(value, index));
      }
      code.may_sync = code.has_mbarriers = true;
      break;
    case Attribute::coop_group_instr_offsets:
      for (std::size_t index = 0; index < words; ++index) code.unaligned_syncs.push_back(word_at(value, index));
      [[fallthrough]];
    case Attribute::num_barriers:
    case Attribute::num_mbarriers:
    case Attribute::reg_reconfig: code.may_sync = true; break;
    default: break;
  }
}

}  // namespace

Cubin::Cubin(std::string bytes) : bytes_(std::move(bytes)), elf_(bytes_) {
  const GElf_Ehdr& header = elf_.header();
  architecture_ = (header.e_ident[EI_ABIVERSION] >= kAbiOfCuda13 ? header.e_flags >> 8U : header.e_flags) & 0xffU;
  std::uint32_t index = 0;
  std::uint64_t code_bytes = 0;
  for (const GElf_Shdr& section : elf_.sections()) {
    ++index;
    if (section.sh_type == SHT_SYMTAB && symbols_.empty()) read_symbols(section);
    if (!elf_.name_of(section).starts_with(".text.")) continue;
    code_[index] = {.bytes = elf_.contents_of(section), .may_sync = (section.sh_flags & kBarriersInFlags) != 0};
    code_bytes += code_[index].bytes.size();
    if (code_[index].bytes.size() % kInstructionBytes != 0 && architecture_ >= 70)
      throw Malformed("a kernel's machine code is cut short");
  }
  if (code_bytes > bytes_.size()) throw Malformed("the kernels of a cubin overlap");
  for (const GElf_Shdr& section : elf_.sections()) {
    const std::string_view name = elf_.name_of(section);
    has_lines_ |= name == ".debug_line";
    if (name.starts_with(".nv.info")) read_attributes(section);
    if (section.sh_type == SHT_RELA || section.sh_type == SHT_REL) read_relocations(section);
    if (name.starts_with(".nv.constant2.") && code_.contains(section.sh_info))
      code_[section.sh_info].constants = elf_.contents_of(section);
  }
  for (const CubinSymbol& symbol : symbols_) {
    if (symbol.is_function && code_.contains(symbol.section))
      code_[symbol.section].function_starts.push_back(symbol.offset);
  }
  for (auto& [section, code] : code_) {
    for (auto* offsets : {&code.function_starts, &code.spills, &code.mbarrier_inits, &code.unaligned_syncs})
      std::ranges::sort(*offsets);
  }
}

void Cubin::read_symbols(const GElf_Shdr& section) {
  const std::string_view table = elf_.contents_of(section);
  for (std::size_t offset = 0; offset < table.size(); offset += sizeof(GElf_Sym)) {
    const auto symbol = record_at<GElf_Sym>(table, offset, "a symbol table");
    const bool is_function = GELF_ST_TYPE(symbol.st_info) == STT_FUNC;
    symbols_.push_back({is_function ? elf_.string_at(section.sh_link, symbol.st_name) : "", symbol.st_shndx,
                        symbol.st_value, is_function,
                        is_function && (symbol.st_other & kCudaEntry) != 0 && symbol.st_shndx != SHN_UNDEF});
  }
}

// Each has a format, a kind and 16 bits, which in one format are the size of a value that follows.
void Cubin::read_attributes(const GElf_Shdr& section) {
  constexpr std::uint32_t kSized = 4;
  const auto code = code_.find(section.sh_info);
  for (std::string_view rest = elf_.contents_of(section); !rest.empty();) {
    const std::uint32_t head = word_at(rest, 0);
    const std::string_view value = cut(rest, 4, (head & 0xffU) == kSized ? head >> 16U : 0, kAttribute);
    const auto attribute = static_cast<Attribute>(head >> 8U);
    rest.remove_prefix(4 + value.size());
    if (code != code_.end()) read_attribute(attribute, value, code->second);
    if (attribute != Attribute::regcount || word_at(value, 0) >= symbols_.size()) continue;
    if (const auto owner = code_.find(symbols_[word_at(value, 0)].section); owner != code_.end())
      owner->second.registers = std::min(word_at(value, 1), 256U);
  }
}

void Cubin::read_relocations(const GElf_Shdr& section) {
  const auto code = code_.find(section.sh_info);
  if (code == code_.end() && !elf_.name_of(section).ends_with(".nv.constant4")) return;
  const std::string_view table = elf_.contents_of(section);
  for (std::size_t offset = 0; offset < table.size();
       offset += section.sh_type == SHT_RELA ? sizeof(GElf_Rela) : sizeof(GElf_Rel)) {
    const auto relocation = record_at<GElf_Rel>(table, offset, "a table of relocations");
    if (GELF_R_SYM(relocation.r_info) >= symbols_.size()) throw Malformed("a relocation has no symbol");
    (code == code_.end() ? addresses_ : code->second.relocations)[relocation.r_offset] =
        &symbols_[GELF_R_SYM(relocation.r_info)];
  }
}

const CubinCode& Cubin::code_of(const CubinSymbol& function) const {
  const auto found = code_.find(function.section);
  if (found == code_.end()) throw Malformed("a function of a cubin has no code");
  return found->second;
}

const CubinSymbol* Cubin::symbol_in_address_bank(std::uint64_t offset) const {
  const auto found = addresses_.find(offset);
  return found == addresses_.end() ? nullptr : found->second;
}

}  // namespace whyhang::barrier
