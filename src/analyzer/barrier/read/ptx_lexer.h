#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace whyhang::barrier {

std::uint32_t line_at(std::string_view text, std::size_t offset);

// A token is a word (`ld.param.u32`, `%tid.x`, `0f3F800000`), a directive (`.reg`), a quoted string or one sign.
// Methods throw Malformed, with the line, when the text is not as they expect.
class PtxLexer {
 public:
  PtxLexer(std::string_view text, std::size_t offset) : text_(text), end_(offset) { advance(); }

  bool at_end() const { return token_.empty(); }
  std::string_view peek() const { return token_; }
  std::size_t offset() const { return end_ - token_.size(); }
  bool at_word() const;
  bool at_number() const { return !at_end() && token_[0] >= '0' && token_[0] <= '9'; }
  bool at_directive() const { return token_.starts_with('.'); }

  std::string_view take();
  bool take_if(std::string_view token);
  void expect(std::string_view token);
  std::string_view take_word();
  // Integers in any base, and the bits of floats. A decimal fraction gives those of a float `real_width` bits wide.
  std::uint64_t take_number(unsigned real_width = 64);

  void skip_line();
  void skip_statement();
  // From a `{` to just past its `}`, much faster than by tokens. Returns the text between them.
  std::string_view skip_braces();

  [[noreturn]] void fail(const std::string& problem) const;

 private:
  void advance();
  std::size_t past_comment(std::size_t at) const;

  std::string_view text_;
  std::string_view token_;
  std::size_t end_;
};

// `.u32`, `.f16x2`, `.pred`
struct PtxType {
  char kind = 0;  // b, u, s, f or p. Packed and narrow floats, which are not computed, are x
  unsigned bits = 0;
};

std::optional<PtxType> parse_ptx_type(std::string_view name_without_dot);

// What follows a state space: `.align 8 .b8 name[32]`.
struct PtxVariable {
  std::string_view name;
  std::uint64_t element_bytes = 0;
  std::uint64_t bytes = 0;
  bool is_array = false;
  bool is_float = false;
};

// Reads the qualifiers, if any, and one name. With none, elements are as large as those of `previous`.
PtxVariable take_ptx_variable(PtxLexer& lexer, const PtxVariable& previous = {});

}  // namespace whyhang::barrier
