// The index of a cubin. NVIDIA publishes no layout; this is the one that cuobjdump shows for nvcc 11 to 13.
#pragma once

#include <map>

#include "analyzer/barrier/read/elf_file.h"

namespace whyhang::barrier {

inline constexpr std::uint32_t kInstructionBytes = 16;

struct CubinSymbol {
  std::string_view name;
  std::uint32_t section = 0;  // zero if it is defined elsewhere
  std::uint64_t offset = 0;
  bool is_function = false;
  bool is_kernel = false;
};

// A section of code: one kernel or function, followed by those that only it calls.
struct CubinCode {
  struct Parameter {
    std::uint32_t offset = 0;
    std::uint32_t bytes = 0;
  };

  std::string_view bytes;
  std::string_view constants;  // bank 2, which has the tables of its switches
  bool may_sync = false;
  bool has_mbarriers = false;

  // By the offsets of instructions. The lists are sorted.
  std::vector<std::uint32_t> function_starts;
  std::vector<std::uint32_t> spills;
  std::vector<std::uint32_t> mbarrier_inits;   // some of which are plain stores
  std::vector<std::uint32_t> unaligned_syncs;  // what is left of barrier.sync and of the warp operations with a mask
  std::map<std::uint32_t, std::vector<std::uint32_t>> branch_targets;
  std::map<std::uint64_t, const CubinSymbol*> relocations;

  std::uint32_t first_parameter = 0;              // its offset in bank 0
  std::map<std::uint32_t, Parameter> parameters;  // by position
  Dimensions required_block{};
  Dimensions required_cluster{};
  std::uint32_t max_threads = 0;
  std::uint32_t registers = 0;
};

// Throws Malformed.
class Cubin {
 public:
  explicit Cubin(std::string bytes);
  Cubin(const Cubin&) = delete;
  Cubin& operator=(const Cubin&) = delete;

  std::string_view bytes() const { return bytes_; }
  std::uint32_t architecture() const { return architecture_; }
  bool has_lines() const { return has_lines_; }
  const std::vector<CubinSymbol>& symbols() const { return symbols_; }
  const CubinCode& code_of(const CubinSymbol& function) const;
  // Whose address is at that offset of bank 4; null if none is.
  const CubinSymbol* symbol_in_address_bank(std::uint64_t offset) const;

 private:
  void read_symbols(const GElf_Shdr& section);
  void read_attributes(const GElf_Shdr& section);
  void read_relocations(const GElf_Shdr& section);

  std::string bytes_;
  ElfFile elf_;
  std::uint32_t architecture_ = 0;
  bool has_lines_ = false;
  std::vector<CubinSymbol> symbols_;
  std::map<std::uint32_t, CubinCode> code_;  // by section
  std::map<std::uint64_t, const CubinSymbol*> addresses_;
};

}  // namespace whyhang::barrier
