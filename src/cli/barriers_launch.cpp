#include "cli/barriers_launch.h"

#include <fmt/format.h>

#include <bit>

#include "analyzer/barrier/ir/arithmetic.h"
#include "analyzer/ingest/io/cursor.h"

namespace whyhang::cli {
namespace {

using barrier::Argument;

std::vector<std::string_view> split_at_commas(std::string_view text) {
  std::vector<std::string_view> parts;
  for (std::size_t start = 0; start <= text.size();) {
    const std::size_t end = std::min(text.find(',', start), text.size());
    std::string_view part = text.substr(start, end - start);
    while (part.starts_with(' ')) part.remove_prefix(1);
    while (part.ends_with(' ')) part.remove_suffix(1);
    parts.push_back(part);
    start = end + 1;
  }
  return parts;
}

// Returns nothing unless it is a whole number that fits, with or without a sign.
std::optional<std::uint64_t> parse_integer(std::string_view text, unsigned bits) {
  if (text == "true" || text == "false") return text == "true" ? 1 : 0;
  const bool is_negative = text.starts_with('-');
  if (is_negative) text.remove_prefix(1);
  const auto size =
      text.starts_with("0x") ? parse_number<std::uint64_t>(text.substr(2), 16) : parse_number<std::uint64_t>(text);
  const std::uint64_t largest = is_negative ? 1ULL << (bits - 1) : ~0ULL >> (64 - bits);
  if (!size || *size > largest) return std::nullopt;
  return is_negative ? 0 - *size : *size;
}

std::array<std::uint32_t, 3> parse_dimensions(std::string_view flag, const std::optional<std::string>& text) {
  if (!text) return {};
  std::array<std::uint32_t, 3> dimensions{1, 1, 1};
  const auto parts = split_at_commas(*text);
  for (std::size_t axis = 0; axis < parts.size(); ++axis) {
    const std::uint32_t size = parse_number<std::uint32_t>(parts[axis]).value_or(0);
    if (axis >= dimensions.size() || size == 0) {
      throw UsageError(fmt::format("{} {} is not a size; give one to three numbers above zero, as in {} 128,2,1", flag,
                                   *text, flag));
    }
    dimensions[axis] = size;
  }
  if (std::uint64_t{dimensions[0]} * dimensions[1] > ~0ULL / dimensions[2]) {
    throw UsageError(fmt::format("{} {} is more than any device takes; give a smaller size", flag, *text));
  }
  return dimensions;
}

std::optional<std::string> parse_memory(std::string_view type, std::string_view values) {
  const unsigned bits = type.empty() ? 0 : parse_number<unsigned>(type.substr(1)).value_or(0);
  const bool is_real = type == "f32" || type == "f64";
  const bool is_whole =
      (type.starts_with('i') || type.starts_with('u')) && bits >= 8 && bits <= 64 && std::has_single_bit(bits);
  if (!is_real && !is_whole) return std::nullopt;
  std::string memory;
  for (const std::string_view text : split_at_commas(values)) {
    std::uint64_t element = 0;
    if (const auto real = is_real ? parse_number<double>(text) : std::nullopt) {
      element = barrier::bits_of_real(*real, bits);
    } else if (const auto whole = parse_integer(text, bits); is_whole && whole) {
      element = *whole;
    } else {
      return std::nullopt;
    }
    memory += Argument::of_bits(element, bits / 8).value;
  }
  return memory;
}

std::optional<Argument> parse_value(std::string_view text) {
  if (const std::size_t colon = text.find(':'); colon != std::string_view::npos) {
    const auto memory = parse_memory(text.substr(0, colon), text.substr(colon + 1));
    return memory ? std::optional(Argument{.memory = *memory}) : std::nullopt;
  }
  if (const auto whole = parse_integer(text, 64)) {
    Argument argument = Argument::of_bits(*whole);
    argument.real = parse_number<double>(text);
    return argument;
  }
  const auto real = text.find_first_of(".e") != std::string_view::npos ? parse_number<double>(text) : std::nullopt;
  return real ? std::optional(Argument{.real = real}) : std::nullopt;
}

void add_argument(barrier::Launch& launch, std::string_view text) {
  const std::string_view name = text.substr(0, text.find('='));
  const std::size_t plus = name.find('+');
  const auto index = parse_number<std::size_t>(name.substr(0, plus));
  const auto offset =
      plus == std::string_view::npos ? std::optional<std::size_t>(0) : parse_number<std::size_t>(name.substr(plus + 1));
  const auto value = name.size() < text.size() ? parse_value(text.substr(name.size() + 1)) : std::nullopt;
  if (!index || !offset || !value) {
    throw UsageError(
        fmt::format("--arg {} is not understood; write 2=300 for a scalar, 2=i32:3,0 for the memory behind a pointer "
                    "(i8 to i64, u8 to u64, f32, f64), or 0+16=5 for the member at byte 16",
                    text));
  }
  Argument& argument = launch.arguments[*index];
  (plus == std::string_view::npos ? argument : argument.members[*offset]) = *value;
}

}  // namespace

barrier::Request parse_request(const BarrierOptions& options) {
  barrier::Request request;
  request.launch.grid = parse_dimensions("--grid", options.grid);
  request.launch.block = parse_dimensions("--block", options.block);
  request.launch.cluster = parse_dimensions("--cluster", options.cluster);
  if (const auto [x, y, z] = request.launch.cluster; std::uint64_t{x} * y * z > barrier::kMaxClusterBlocks) {
    throw UsageError(fmt::format("--cluster {} is more than any device takes; give at most {} blocks", *options.cluster,
                                 barrier::kMaxClusterBlocks));
  }
  request.launch.subgroup_size = options.subgroup_size;
  for (const std::string& argument : options.arguments) add_argument(request.launch, argument);
  if (options.target) {
    request.target = barrier::parse_target(*options.target);
    if (!request.target) {
      throw UsageError(fmt::format("--target {} is not known; choose {}", *options.target, kTargetChoices));
    }
  }
  return request;
}

}  // namespace whyhang::cli
