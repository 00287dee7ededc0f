// The text of machine instructions.
//
// nvdisasm takes about 16 microseconds for an instruction, and a third of a second to start. But the kernels of a
// library repeat each other, so only one instruction in eight is new. So it is given each distinct instruction once, as
// raw code and in large batches, and everything else about a kernel is read from the cubin itself.
#pragma once

#include <deque>
#include <map>
#include <shared_mutex>
#include <string>
#include <unordered_map>
#include <vector>

namespace whyhang::barrier {

struct SassLine {
  std::string_view text;       // empty if nvdisasm could not read it
  std::uint32_t position = 0;  // at which it was disassembled, and so what the target of a branch is relative to
};

// All methods may be called from several threads.
class Disassembly {
 public:
  void announce(std::uint32_t architecture, std::string_view code);
  // Disassembles all that was announced, on all cores.
  void catch_up();
  // A line for each instruction. Throws Unsupported.
  std::vector<SassLine> lines_of(std::uint32_t architecture, std::string_view code);
  bool has_failed() const;

 private:
  using Encoding = std::pair<std::uint64_t, std::uint64_t>;

  struct HashOfEncoding {
    std::size_t operator()(const Encoding& encoding) const noexcept;
  };

  struct Pending {
    Encoding whole;
    SassLine* line = nullptr;
  };

  struct InstructionSet {
    std::unordered_map<Encoding, SassLine, HashOfEncoding> lines;  // without the bits that only schedule
    std::vector<Pending> pending;
    std::string failure;
  };

  struct Batch;
  static void disassemble(Batch& batch);
  static Encoding encoding_at(std::string_view code, std::size_t offset);
  static Encoding key_of(Encoding encoding);

  mutable std::shared_mutex mutex_;
  std::map<std::uint32_t, InstructionSet> sets_;  // by architecture
  std::deque<std::string> texts_;
};

}  // namespace whyhang::barrier
