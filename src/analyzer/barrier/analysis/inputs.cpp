#include "analyzer/barrier/analysis/inputs.h"

#include <map>
#include <set>

namespace whyhang::barrier {
namespace {

// The values that these are sums of, or choices among. Of a pair of words it follows the high one.
std::vector<bool> find_terms(const Kernel& kernel, const std::vector<Definition>& definitions, std::vector<Reg> pending,
                             bool follows_products) {
  std::vector<bool> is_term(kernel.registers.size());
  while (!pending.empty()) {
    const Reg reg = pending.back();
    pending.pop_back();
    if (is_term[reg]) continue;
    is_term[reg] = true;
    const auto& [block, instruction, phi] = definitions[reg];
    if (phi != nullptr) pending.insert(pending.end(), phi->inputs.begin(), phi->inputs.end());
    if (instruction == nullptr) continue;
    const auto [a, b, c, unused] = instruction->inputs;
    const Op op = instruction->op;
    const bool takes_high_word =
        op == Op::shift_right_unsigned && instruction->width == 64 && kernel.registers[b].value == 32;
    const bool mixes = follows_products &&
                       (op == Op::multiply || op == Op::subtract || op == Op::bit_or || op == Op::bit_xor) &&
                       instruction->width == 32;
    // In PTX, compilers put the pointer first in a sum.
    if (op == Op::add || mixes || (takes_high_word && kernel.is_machine_code)) pending.push_back(a);
    if (op == Op::select || op == Op::join || mixes || (op == Op::add && kernel.is_machine_code)) pending.push_back(b);
    if (op == Op::select) pending.push_back(c);
  }
  return is_term;
}

// CUDA does not say which arguments are pointers. They are those that addresses are built on.
std::vector<bool> find_address_bases(const Kernel& kernel, const std::vector<Definition>& definitions) {
  std::vector<Reg> addresses;
  for (const Block& block : kernel.blocks) {
    for (const Instruction& instruction : block.code) {
      const Op op = instruction.op;
      const bool is_wide =
          !kernel.is_machine_code || instruction.space == Space::global || instruction.space == Space::any;
      if ((op == Op::load || op == Op::store || op == Op::atomic) && is_wide)
        addresses.push_back(instruction.inputs[0]);
      if (op == Op::copy_memory) addresses.push_back(instruction.inputs[1]);
    }
  }
  return find_terms(kernel, definitions, std::move(addresses), false);
}

// Machine code reads its arguments by the word. Two words are one field if the second is used as the high half of a
// number, and never as a number that is widened.
void join_words(const Kernel& kernel, const std::vector<Definition>& definitions, const std::vector<bool>& is_base,
                std::map<std::uint64_t, Field>& loaded, std::set<std::uint64_t>& pointers) {
  const auto address_of = [&](Reg reg) {
    const Instruction* load = definitions[reg].instruction;
    return load != nullptr && load->op == Op::load && load->width == 32 ? kernel.registers[load->inputs[0]].value : 0;
  };
  std::vector<Reg> halves;
  std::set<std::uint64_t> widened;
  for (const Block& block : kernel.blocks) {
    for (const Instruction& instruction : block.code) {
      if (instruction.op == Op::high_half || instruction.op == Op::join)
        halves.push_back(instruction.inputs[instruction.op == Op::join ? 1 : 0]);
      if (instruction.op == Op::sign_extend || instruction.op == Op::zero_extend)
        widened.insert(address_of(instruction.inputs[0]));
    }
  }
  const std::vector<bool> is_high = find_terms(kernel, definitions, std::move(halves), true);
  std::set<std::uint64_t> pairs;
  for (Reg reg = 0; reg < definitions.size(); ++reg) {
    const std::uint64_t address = is_high[reg] ? address_of(reg) : 0;
    if (address % 8 != 4 || widened.contains(address)) continue;
    pairs.insert(address - 4);
    if (is_base[reg]) pointers.insert(address - 4);
  }
  for (const std::uint64_t address : pairs) {
    if (loaded.erase(address + 4) > 0 || loaded.contains(address)) loaded[address] = {.bytes = 8};
  }
}

}  // namespace

std::vector<Input> find_inputs(const Kernel& kernel, const Aliases& aliases, const std::vector<bool>& is_needed,
                               const std::vector<Definition>& definitions) {
  const std::vector<bool> is_base = find_address_bases(kernel, definitions);
  std::map<std::uint64_t, Field> loaded;  // by address
  std::set<std::uint64_t> pointers;
  Regions read_anywhere = 0;
  for (Reg reg = 0; reg < definitions.size(); ++reg) {
    const Instruction* instruction = definitions[reg].instruction;
    if (instruction == nullptr) continue;
    const Register& address = kernel.registers[instruction->inputs[0]];
    if (instruction->op != Op::load || !address.is_constant) {
      if (is_needed[reg]) read_anywhere |= aliases.read_by(*instruction);
      continue;
    }
    if (is_base[reg] && instruction->width == 64) pointers.insert(address.value);
    const auto kind = (instruction->detail & kRealLoad) != 0 ? Field::Kind::real : Field::Kind::integer;
    if (is_needed[reg]) loaded.try_emplace(address.value, Field{.bytes = instruction->width / 8U, .kind = kind});
  }
  if (kernel.is_machine_code) join_words(kernel, definitions, is_base, loaded, pointers);

  std::vector<Input> inputs;
  for (std::size_t index = 0; index < kernel.parameters.size(); ++index) {
    const Parameter& parameter = kernel.parameters[index];
    const Object& object = kernel.objects[parameter.object];
    for (const Field& field : parameter.fields) {
      const auto after = loaded.lower_bound(object.address + field.offset + field.bytes);
      const bool is_loaded = after != loaded.begin() &&
                             std::prev(after)->first + std::prev(after)->second.bytes > object.address + field.offset;
      if (is_loaded || (read_anywhere & aliases.of_object(parameter.object)) != 0) inputs.push_back({index, field});
    }
    if (!parameter.fields.empty()) continue;
    for (auto at = loaded.lower_bound(object.address); at != loaded.lower_bound(object.address + object.bytes); ++at) {
      Field field = at->second;
      field.offset = static_cast<std::uint32_t>(at->first - object.address);
      if (pointers.contains(at->first)) field.kind = Field::Kind::pointer;
      inputs.push_back({index, field});
    }
  }
  return inputs;
}

}  // namespace whyhang::barrier
