// The index of a PTX text. Function bodies are only parsed when a kernel that has a sync is lowered.
#pragma once

#include <map>
#include <unordered_map>

#include "analyzer/barrier/read/program.h"
#include "analyzer/barrier/read/ptx_lexer.h"

namespace whyhang::barrier {

struct PtxFunction {
  std::string_view name;
  std::vector<PtxVariable> results;
  std::vector<PtxVariable> parameters;
  std::size_t body = 0;  // the offset of its `{`; zero if it is only declared
  bool mentions_sync = false;
  std::vector<std::string_view> callees;  // a register, for a call through a pointer
  Dimensions required_block{};
  Dimensions required_cluster{};
  std::uint32_t max_threads = 0;
  std::uint32_t max_registers = 0;
  std::uint32_t min_blocks = 1;  // on one processor
};

struct PtxGlobal {
  Space space{};
  std::uint64_t bytes = 0;  // zero for dynamic shared memory
};

class PtxModule : public Program {
 public:
  explicit PtxModule(std::string text);

  std::optional<Kernel> lower(std::size_t entry) const override;

  std::string_view text() const { return text_; }
  const PtxFunction* find_function(std::string_view name) const;
  const PtxGlobal* find_global(std::string_view name) const;
  std::string_view file_name(std::uint64_t index) const;
  // Whether a call to this name or through this register might reach a sync.
  bool may_sync(std::string_view callee) const;

 private:
  void read_statement(PtxLexer& lexer);
  void read_function(PtxLexer& lexer, bool is_kernel);
  void read_file_name(PtxLexer& lexer);
  void index_body(PtxFunction& function, std::string_view body) const;

  std::string text_;
  std::unordered_map<std::string_view, PtxFunction> functions_;
  std::unordered_map<std::string_view, PtxGlobal> globals_;
  std::map<std::uint64_t, std::string> files_;
  bool device_functions_may_sync_ = false;
};

Kernel lower_ptx_kernel(const PtxModule& module, const PtxFunction& function);

}  // namespace whyhang::barrier
