#include "analyzer/barrier/read/ptx_lexer.h"

#include <algorithm>
#include <array>
#include <charconv>

#include "analyzer/barrier/ir/arithmetic.h"
#include "analyzer/barrier/read/program.h"
#include "analyzer/ingest/io/cursor.h"

namespace whyhang::barrier {
namespace {

constexpr std::size_t kLongestQuotedToken = 40;

constexpr std::array<bool, 256> kIsWordCharacter = [] {
  std::array<bool, 256> table{};
  for (int c = 0; c < 256; ++c) {
    table[c] =
        (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '_' || c == '$' || c == '%';
  }
  return table;
}();

bool is_word_character(char c) { return kIsWordCharacter[static_cast<unsigned char>(c)]; }

std::string quoted_token(std::string_view token) {
  return token.empty() ? "the end of the text" : "`" + std::string(token.substr(0, kLongestQuotedToken)) + "`";
}

}  // namespace

std::uint32_t line_at(std::string_view text, std::size_t offset) {
  const std::string_view before = text.substr(0, offset);
  const char ending = before.find('\n') == std::string_view::npos ? '\r' : '\n';
  std::uint32_t line = 1;
  for (std::size_t at = 0; (at = before.find(ending, at)) != std::string_view::npos; ++at) ++line;
  return line;
}

bool PtxLexer::at_word() const { return !at_end() && is_word_character(token_[0]) && !at_number(); }

// Returns `at` if no comment starts there.
std::size_t PtxLexer::past_comment(std::size_t at) const {
  if (text_[at] != '/' || at + 1 == text_.size()) return at;
  if (text_[at + 1] == '*') return std::min(text_.find("*/", at + 2), text_.size() - 2) + 2;
  if (text_[at + 1] != '/') return at;
  while (at < text_.size() && text_[at] != '\n' && text_[at] != '\r') ++at;
  return at;
}

void PtxLexer::advance() {
  const std::size_t size = text_.size();
  std::size_t start = end_;
  while (start < size) {
    const std::size_t next = static_cast<unsigned char>(text_[start]) <= ' ' ? start + 1 : past_comment(start);
    if (next == start) break;
    start = next;
  }
  end_ = std::min(start + 1, size);
  const char first = start < size ? text_[start] : '\0';
  if (first == '"') {
    end_ = std::min(text_.find('"', end_), size - 1) + 1;
  } else if (first == '.' || is_word_character(first)) {
    while (end_ < size) {
      if (is_word_character(text_[end_]) || (text_[end_] == '.' && first != '.')) {
        ++end_;
      } else if (text_[end_] == ':' && end_ + 1 < size && text_[end_ + 1] == ':') {
        end_ += 2;
      } else {
        break;
      }
    }
  }
  token_ = {text_.data() + start, end_ - start};
}

std::string_view PtxLexer::take() {
  if (at_end()) fail("the text ends in the middle of a statement");
  const std::string_view token = token_;
  advance();
  return token;
}

bool PtxLexer::take_if(std::string_view token) {
  if (token_ != token) return false;
  advance();
  return true;
}

void PtxLexer::expect(std::string_view token) {
  if (!take_if(token)) fail("expected " + quoted_token(token) + ", found " + quoted_token(token_));
}

std::string_view PtxLexer::take_word() {
  if (!at_word()) fail("expected a name, found " + quoted_token(token_));
  return take();
}

std::uint64_t PtxLexer::take_number(unsigned real_width) {
  if (!at_number()) fail("expected a number, found " + quoted_token(token_));
  std::string_view digits = token_;
  const char radix =
      digits.size() > 2 && digits[0] == '0' ? static_cast<char>(static_cast<unsigned char>(digits[1]) | 0x20U) : '\0';
  if (digits.ends_with('U')) digits.remove_suffix(1);
  const bool has_radix = radix == 'x' || radix == 'f' || radix == 'd' || radix == 'b';
  auto value = has_radix ? parse_number<std::uint64_t>(digits.substr(2), radix == 'b' ? 2 : 16)
                         : parse_number<std::uint64_t>(digits, digits[0] == '0' ? 8 : 10);
  if (double real = 0; !value && !has_radix) {
    const auto parsed = std::from_chars(&text_[offset()], text_.data() + text_.size(), real);
    if (parsed.ec == std::errc() && parsed.ptr >= text_.data() + end_) {
      end_ = parsed.ptr - text_.data();  // past the exponent's sign too
      value = bits_of_real(real, real_width);
    }
  }
  if (!value) fail(quoted_token(token_) + " is not a number");
  advance();
  return *value;
}

void PtxLexer::skip_line() {
  end_ = std::min(text_.find_first_of("\r\n", offset()), text_.size());
  advance();
}

void PtxLexer::skip_statement() {
  while (!take_if(";")) {
    if (token_ == "{") {
      skip_braces();
    } else {
      take();
    }
  }
}

std::string_view PtxLexer::skip_braces() {
  if (token_ != "{") expect("{");
  const std::size_t first = end_;
  std::size_t depth = 1;
  for (std::size_t at = first; at < text_.size(); ++at) {
    const char c = text_[at];
    if (c == '/') {
      at = std::max(past_comment(at), at + 1) - 1;
    } else if (c == '{') {
      ++depth;
    } else if (c == '}' && --depth == 0) {
      end_ = at + 1;
      advance();
      return text_.substr(first, at - first);
    }
  }
  fail("the text ends before this `{` is closed");
}

void PtxLexer::fail(const std::string& problem) const {
  throw Malformed("PTX line " + std::to_string(line_at(text_, offset())) + ": " + problem);
}

std::optional<PtxType> parse_ptx_type(std::string_view name) {
  if (name.size() < 2) return std::nullopt;
  if (name == "pred") return PtxType{'p', 1};
  const auto width = parse_number<unsigned>(name.substr(1));
  if (width && std::string_view("busf").find(name[0]) != std::string_view::npos) {
    const unsigned bits = *width;
    if (bits != 8 && bits != 16 && bits != 32 && bits != 64 && bits != 128) return PtxType{'x', 8};
    return PtxType{name[0] == 'f' && bits < 32 ? 'x' : name[0], bits};
  }
  if (name == "bf16") return PtxType{'x', 16};
  if (name == "f32x2") return PtxType{'x', 64};
  if (name == "tf32" || name.ends_with("x2") || name.ends_with("x4")) return PtxType{'x', 32};
  return std::nullopt;
}

PtxVariable take_ptx_variable(PtxLexer& lexer, const PtxVariable& previous) {
  PtxVariable variable{.element_bytes = previous.element_bytes};
  std::uint64_t lanes = 1;
  while (lexer.at_directive()) {
    const std::string_view qualifier = lexer.take().substr(1);
    if (qualifier == "align") {
      lexer.take_number();
    } else if (qualifier == "attribute") {
      while (lexer.take() != ")") {
      }
    } else if (qualifier == "v2" || qualifier == "v4" || qualifier == "v8") {
      lanes = qualifier[1] - '0';
    } else if (const auto type = parse_ptx_type(qualifier)) {
      variable.element_bytes = lanes * ((type->bits + 7) / 8);
      variable.is_float = type->kind == 'f' && lanes == 1;
    }
  }
  variable.name = lexer.take_word();
  variable.bytes = variable.element_bytes;
  while (lexer.take_if("[")) {
    variable.is_array = true;
    variable.bytes *= lexer.at_number() ? lexer.take_number() : 0;
    lexer.expect("]");
  }
  return variable;
}

}  // namespace whyhang::barrier
