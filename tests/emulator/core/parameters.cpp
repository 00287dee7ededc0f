#include "core/parameters.h"

#include <elf.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <sstream>
#include <string>

namespace emulator {
namespace {

// Zeros where the bytes run out.
template <typename T>
T read(std::string_view bytes, size_t offset) {
  T value{};
  if (offset <= bytes.size()) bytes.copy(reinterpret_cast<char*>(&value), sizeof value, offset);
  return value;
}

std::optional<std::string_view> find_section(std::string_view elf, const std::string& name) {
  const auto header = read<Elf64_Ehdr>(elf, 0);
  const auto section = [&](size_t index) { return read<Elf64_Shdr>(elf, header.e_shoff + index * header.e_shentsize); };
  const auto slice = [&](size_t offset, size_t bytes) { return elf.substr(std::min(offset, elf.size()), bytes); };
  const size_t names = section(header.e_shstrndx).sh_offset;
  const std::string terminated = name + '\0';
  for (size_t index = 0; index < header.e_shnum; ++index) {
    const Elf64_Shdr found = section(index);
    if (slice(names + found.sh_name, terminated.size()) == terminated) return slice(found.sh_offset, found.sh_size);
  }
  return std::nullopt;
}

// A kernel's .nv.info section is a list of these.
struct Attribute {
  static constexpr uint8_t kHasPayload = 4;  // A format, in which `value` is the size of what follows.
  static constexpr uint8_t kParameter = 0x17;
  static constexpr uint8_t kBytesOfAllParameters = 0x19;

  uint8_t format;
  uint8_t kind;
  uint16_t value;
};

struct ParameterPayload {
  static constexpr unsigned kSizeShift = 18;

  uint32_t unused;
  uint16_t ordinal;
  uint16_t offset;
  uint32_t size_and_flags;
};

// Such as `.param .align 8 .b8 name[16]`. After `.ptr`, an alignment is that of the memory pointed to.
Parameter parse_declaration(const std::string& declaration, size_t previous_end) {
  size_t width = 0;
  size_t alignment = 0;
  size_t count = 1;
  std::istringstream words(declaration);
  for (std::string word; words >> word;) {
    if (word == ".align" && width == 0) {
      words >> alignment;
    } else if (const size_t bracket = word.find('['); bracket != std::string::npos) {
      count = std::strtoul(&word[bracket + 1], nullptr, 10);
    } else if (width == 0 && word.size() > 2 && word.front() == '.') {
      width = std::strtoul(&word[2], nullptr, 10) / 8;
    }
  }
  alignment = std::max({alignment, width, size_t{1}});
  return {(previous_end + alignment - 1) / alignment * alignment, width * count};
}

}  // namespace

std::optional<std::vector<Parameter>> parameters_in_cubin(std::string_view cubin, std::string_view kernel) {
  const auto info = find_section(cubin, ".nv.info." + std::string(kernel));
  if (!info) return std::nullopt;
  std::vector<Parameter> parameters;
  bool has_parameters = false;
  for (size_t at = 0; at < info->size();) {
    const auto attribute = read<Attribute>(*info, at);
    at += sizeof attribute;
    if (attribute.kind == Attribute::kBytesOfAllParameters) has_parameters = attribute.value > 0;
    if (attribute.kind == Attribute::kParameter) {
      const auto payload = read<ParameterPayload>(*info, at);
      parameters.resize(std::max<size_t>(parameters.size(), payload.ordinal + 1));
      parameters[payload.ordinal] = {payload.offset, payload.size_and_flags >> ParameterPayload::kSizeShift};
    }
    if (attribute.format == Attribute::kHasPayload) at += attribute.value;
  }
  if (has_parameters && parameters.empty()) return std::nullopt;  // Described in some other form.
  return parameters;
}

std::optional<std::vector<Parameter>> parameters_in_ptx(std::string_view ptx, std::string_view kernel) {
  const std::string opening = ".entry " + std::string(kernel) + "(";
  const size_t entry = ptx.find(opening);
  if (entry == std::string_view::npos) return std::nullopt;
  const std::string_view rest = ptx.substr(entry + opening.size());
  std::istringstream list{std::string(rest.substr(0, rest.find(')')))};
  std::vector<Parameter> parameters;
  size_t end = 0;
  for (std::string declaration; std::getline(list >> std::ws, declaration, ',');) {
    const Parameter& added = parameters.emplace_back(parse_declaration(declaration, end));
    end = added.offset + added.bytes;
  }
  return parameters;
}

}  // namespace emulator
