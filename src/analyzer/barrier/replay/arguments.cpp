#include "analyzer/barrier/replay/arguments.h"

#include <fmt/format.h>

#include <algorithm>

#include "analyzer/barrier/ir/arithmetic.h"

namespace whyhang::barrier {
namespace {

constexpr std::uint64_t kMaxPtxThreads = 1024;
constexpr std::uint64_t kMaxSpirvThreads = 8192;

// Far from the module's variables and from each other.
std::uint64_t buffer_behind(std::uint64_t pointer_address) {
  return (1ULL << 60U) + ((pointer_address - base_of(Space::parameter)) << 30U);
}

std::string bytes_of(std::uint64_t bits, std::size_t count) { return Argument::of_bits(bits, count).value; }

// Whether the bytes past `size` only extend the number.
bool fits_in(std::string_view value, std::size_t size) {
  if (value.size() <= size) return true;
  const bool is_negative = size > 0 && (static_cast<unsigned char>(value[size - 1]) & 0x80U) != 0;
  return value.find_first_not_of('\0', size) == std::string_view::npos ||
         (is_negative && value.find_first_not_of('\xff', size) == std::string_view::npos);
}

bool is_float(const Parameter& parameter) {
  return parameter.fields.size() == 1 && parameter.fields[0].kind == Field::Kind::real;
}

void validate_cluster(const Kernel& kernel, const Launch& launch) {
  const Dimensions& required = kernel.required_cluster;
  if (required != Dimensions{} && launch.cluster != Dimensions{} && launch.cluster != required)
    throw InputError(fmt::format("requires --cluster {},{},{}", required[0], required[1], required[2]));
  const Dimensions& cluster = required != Dimensions{} ? required : launch.cluster;
  if (cluster != Dimensions{} && !fits_in_grid(cluster, launch.grid))
    throw InputError(fmt::format("runs in clusters of {},{},{} blocks; give a --grid that is a multiple of that",
                                 cluster[0], cluster[1], cluster[2]));
}

void validate_shape(const Kernel& kernel, const Launch& launch) {
  if (launch.block == Dimensions{}) return;
  const std::uint64_t most = kernel.max_threads != 0             ? kernel.max_threads
                             : kernel.language == Language::cuda ? kMaxPtxThreads
                                                                 : kMaxSpirvThreads;
  const Dimensions& required = kernel.required_block;
  if (std::ranges::max(launch.block) > most || volume_of(launch.block) > most || volume_of(launch.block) == 0) {
    throw InputError(fmt::format("takes 1 to {} threads in a block; give another --block", most));
  }
  if (required != Dimensions{} && required != launch.block) {
    throw InputError(fmt::format("requires --block {},{},{}", required[0], required[1], required[2]));
  }
}

}  // namespace

Argument Argument::of_bits(std::uint64_t bits, std::size_t bytes) {
  Argument argument;
  for (; argument.value.size() < bytes; bits >>= 8U) argument.value.push_back(static_cast<char>(bits));
  return argument;
}

void Arguments::validate(const Kernel& kernel, const Launch& launch) {
  validate_shape(kernel, launch);
  validate_cluster(kernel, launch);
  for (const auto& [index, argument] : launch.arguments) {
    if (index >= kernel.parameters.size()) {
      throw InputError(fmt::format("has no argument {}: it takes {}, counted from 0; correct --arg", index,
                                   kernel.parameters.size()));
    }
    const Parameter& parameter = kernel.parameters[index];
    const std::uint64_t size = kernel.objects[parameter.object].bytes;
    const auto reject = [&, at = index](std::string_view problem) {
      throw InputError(fmt::format("takes {} bytes as argument {}, {}; correct --arg", size, at, problem));
    };

    if (!fits_in(argument.value, size) && !(is_float(parameter) && argument.real)) reject("too few for the value");
    if (!argument.memory.empty() && size != sizeof(std::uint64_t)) reject("so it is no pointer");
    if (argument.real && argument.value.empty() && size != sizeof(float) && size != sizeof(double))
      reject("so it is no float");
    if (!argument.members.empty() && argument.members.rbegin()->first >= size) reject("and the offset lies past them");
  }
}

std::uint64_t Arguments::address_of(const Input& input) const {
  return slice_.kernel.objects[slice_.kernel.parameters[input.parameter].object].address + input.field.offset;
}

Arguments::Arguments(const Slice& slice, const Launch& launch) : slice_(slice) {
  const Kernel& kernel = slice.kernel;
  const auto give = [&](std::uint64_t address, std::size_t size, const Argument& argument, bool takes_real) {
    const bool is_real = argument.real && (takes_real || argument.value.empty());
    given_.preset(address, is_real ? bytes_of(bits_of_real(*argument.real, size == 4 ? 32 : 64), size)
                                   : argument.value.substr(0, size));
    if (argument.memory.empty()) return;
    given_.preset(address, bytes_of(buffer_behind(address), size));
    given_.preset(buffer_behind(address), argument.memory);
  };
  for (const Object& object : kernel.objects) given_.preset(object.address, object.contents);
  for (const auto& [index, argument] : launch.arguments) {
    if (index >= kernel.parameters.size()) continue;
    const Object& object = kernel.objects[kernel.parameters[index].object];
    give(object.address, object.bytes, argument, is_float(kernel.parameters[index]));
  }
  for (const Input& input : slice.inputs) {
    const std::uint64_t address = address_of(input);
    if (const auto whole = launch.arguments.find(input.parameter); whole != launch.arguments.end()) {
      const auto member = whole->second.members.find(input.field.offset);
      if (member != whole->second.members.end())
        give(address, input.field.bytes, member->second, input.field.kind == Field::Kind::real);
    }
    if (!given_.load({}, address, input.field.bytes, Guess::zeros).is_assumed) continue;
    if (input.field.kind == Field::Kind::pointer)
      given_.preset(address, bytes_of(buffer_behind(address), input.field.bytes));
    if (input.field.kind != Field::Kind::pointer) open_.push_back(input);
  }
}

Memory Arguments::with(const std::vector<std::uint64_t>& values) const {
  Memory memory = given_;
  for (std::size_t index = 0; index < values.size(); ++index) {
    memory.preset(address_of(open_[index]), bytes_of(values[index], open_[index].field.bytes));
  }
  return memory;
}

std::vector<ArgumentValue> Arguments::describe(const Memory& memory) const {
  std::vector<ArgumentValue> values;
  for (const Input& input : slice_.inputs) {
    const Field& field = input.field;
    const Value value = memory.load({}, address_of(input), field.bytes, Guess::zeros);
    if (field.kind == Field::Kind::pointer || value.is_assumed) continue;
    const bool is_member = slice_.kernel.parameters[input.parameter].is_structure || field.offset != 0;
    const bool is_real = field.kind == Field::Kind::real && field.bytes >= sizeof(float);
    values.push_back({is_member ? fmt::format("{}+{}", input.parameter, field.offset) : std::to_string(input.parameter),
                      field.name,
                      is_real ? fmt::format("{:#.6g}", as_real(value.bits, 8 * field.bytes))
                              : std::to_string(as_signed(value.bits, 8 * field.bytes))});
  }
  return values;
}

}  // namespace whyhang::barrier
