#include "analyzer/barrier/sass/instruction.h"

#include <algorithm>
#include <bit>
#include <charconv>
#include <limits>

namespace whyhang::barrier {
namespace {

using OperandKind = SassOperand::Kind;

constexpr SassOperand kMissingValue{.kind = OperandKind::reg};
constexpr SassOperand kMissingPredicate{.kind = OperandKind::predicate};

bool take_prefix(std::string_view& text, std::string_view prefix) {
  if (!text.starts_with(prefix)) return false;
  text.remove_prefix(prefix.size());
  return true;
}

std::string_view take_until(std::string_view& text, char end) {
  const std::string_view part = text.substr(0, text.find(end));
  text.remove_prefix(std::min(text.size(), part.size() + 1));
  return part;
}

std::string_view without_spaces(std::string_view text) {
  while (text.starts_with(' ') || text.starts_with('\t')) text.remove_prefix(1);
  while (text.ends_with(' ')) text.remove_suffix(1);
  return text;
}

std::optional<std::uint64_t> take_digits(std::string_view& text, int base) {
  std::uint64_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number, base);
  text.remove_prefix(end - text.data());
  return error == std::errc() ? std::optional(number) : std::nullopt;
}

// Returns `other` if the text does not begin with one.
OperandKind take_register(std::string_view& text, Slot& slot) {
  std::string_view rest = text;
  const bool is_uniform = take_prefix(rest, "U");
  const bool is_predicate = take_prefix(rest, "P");
  if (!is_predicate && !take_prefix(rest, "R")) return OperandKind::other;
  if (take_prefix(rest, is_predicate ? "T" : "Z")) {
    slot = kConstantSlot;
  } else if (const auto number = take_digits(rest, 10); number && *number < (is_predicate ? 7U : 255U)) {
    slot = *number + (is_predicate ? (is_uniform ? kFirstUniformPredicate : kFirstPredicate)
                      : is_uniform ? kFirstUniform
                                   : 0);
  } else {
    return OperandKind::other;
  }
  text = rest;
  return is_predicate ? OperandKind::predicate : OperandKind::reg;
}

// `R2.64+UR4+-0x10`, `R0.X4+0x400`
bool parse_sum(std::string_view text, SassOperand& operand) {
  while (!text.empty()) {
    std::string_view term = take_until(text, '+');
    const bool is_negative = take_prefix(term, "-");
    if (take_prefix(term, "0x")) {
      const std::uint64_t size = take_digits(term, 16).value_or(0);
      operand.bits = is_negative ? 0 - size : size;
      continue;
    }
    const bool is_uniform = term.starts_with('U');
    if (take_register(term, is_uniform ? operand.uniform_slot : operand.slot) != OperandKind::reg) return false;
    operand.is_wide |= !is_uniform && term == ".64";
    if (take_prefix(term, ".X")) operand.scale = take_digits(term, 10).value_or(1);
  }
  return true;
}

std::optional<double> parse_real(std::string_view text) {
  if (text.ends_with("NAN")) return std::numeric_limits<double>::quiet_NaN();
  double real = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), real);
  return error == std::errc() && end == text.data() + text.size() ? std::optional(real) : std::nullopt;
}

SassOperand parse_operand(std::string_view text) {
  SassOperand operand{.text = text};
  operand.is_negated = take_prefix(text, "-");
  operand.is_inverted = take_prefix(text, "~") || take_prefix(text, "!");
  operand.is_absolute = take_prefix(text, "|");
  take_prefix(text, "+");
  if (operand.kind = take_register(text, operand.slot); operand.kind != OperandKind::other) {
    take_prefix(text, "|");
    take_prefix(text, ".reuse");
    take_prefix(text, ".");
    operand.text = text;
  } else if (take_prefix(text, "0x")) {
    const std::uint64_t size = take_digits(text, 16).value_or(0);
    operand = {.kind = OperandKind::integer, .bits = operand.is_negated ? 0 - size : size};
  } else if (take_prefix(text, "c[0x")) {
    operand.bank = take_digits(text, 16).value_or(0);
    take_until(text, '[');
    if (parse_sum(take_until(text, ']'), operand)) operand.kind = OperandKind::constant;
    take_prefix(text, "|");
    operand.text = text;
  } else if (text.starts_with('[') || (text.starts_with("desc[") && text.find("][") != std::string_view::npos)) {
    text.remove_prefix(text.rfind('[') + 1);
    if (parse_sum(take_until(text, ']'), operand)) operand.kind = OperandKind::address;
  } else if (const auto real = parse_real(text)) {
    operand = {.kind = OperandKind::real, .bits = std::bit_cast<std::uint64_t>(operand.is_negated ? -*real : *real)};
  }
  return operand;
}

}  // namespace

SassInstruction::SassInstruction(const SassLine& line, std::uint32_t offset)
    : shift(std::uint64_t{offset} - line.position) {
  std::string_view text = line.text;
  if (take_prefix(text, "@")) guard = parse_operand(take_until(text, ' '));
  text = without_spaces(text);
  const std::string_view mnemonic = take_until(text, ' ');
  name = mnemonic.substr(0, mnemonic.find('.'));
  modifiers = mnemonic.substr(name.size());
  // These have a space between a register and a number.
  const char separator = name.starts_with("BRX") || name == "CALL" || name == "RET" ? ' ' : ',';
  while (!text.empty() && count < kMaxOperands) {
    const std::string_view operand = without_spaces(take_until(text, separator));
    if (!operand.empty()) operands[count++] = parse_operand(operand);
  }
}

bool SassInstruction::has(std::string_view modifier) const {
  for (std::string_view rest = modifiers; !rest.empty();) {
    if (take_until(rest, '.') == modifier) return true;
  }
  return false;
}

const SassOperand& SassInstruction::value(std::size_t index) const {
  for (const SassOperand& operand : all()) {
    if (operand.kind != OperandKind::predicate && index-- == 0) return operand;
  }
  return kMissingValue;
}

const SassOperand& SassInstruction::predicate(std::size_t index) const {
  for (const SassOperand& operand : all()) {
    if (operand.kind == OperandKind::predicate && index-- == 0) return operand;
  }
  return kMissingPredicate;
}

std::size_t SassInstruction::value_count() const {
  return count - std::ranges::count(all(), OperandKind::predicate, &SassOperand::kind);
}

std::size_t SassInstruction::predicates_before(std::size_t value_index) const {
  std::size_t predicates = 0;
  for (const SassOperand& operand : all()) {
    if (operand.kind == OperandKind::predicate) {
      ++predicates;
    } else if (value_index-- == 0) {
      break;
    }
  }
  return predicates;
}

std::string_view take_line(std::string_view& text) { return take_until(text, '\n'); }

std::optional<SassLine> parse_listed_instruction(std::string_view line) {
  line = without_spaces(line);
  const auto position = take_prefix(line, "/*") ? take_digits(line, 16) : std::nullopt;
  if (!position || !take_prefix(line, "*/")) return std::nullopt;
  return SassLine{without_spaces(take_until(line, ';')), static_cast<std::uint32_t>(*position)};
}

}  // namespace whyhang::barrier
