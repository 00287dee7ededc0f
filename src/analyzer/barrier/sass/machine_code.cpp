// The kernels of a cubin: which of them need to be disassembled, and where their source lines are.

#include "analyzer/barrier/sass/machine_code.h"

#include <fmt/format.h>

#include <algorithm>
#include <mutex>
#include <set>
#include <utility>

#include "analyzer/barrier/sass/instruction.h"
#include "analyzer/barrier/sass/lift.h"
#include "analyzer/barrier/sass/nvdisasm.h"
#include "analyzer/ingest/io/cursor.h"

namespace whyhang::barrier {
namespace {

constexpr std::uint32_t kOldestArchitecture = 80;
constexpr std::uint32_t kHopperArchitecture = 90;
constexpr std::uint32_t kNewestArchitecture = 121;
constexpr std::size_t kMaxInstructionsInKernel = 500'000;

// No attribute tells of a loop that waits for memory, but the compiler puts a YIELD in each. The opcode is in the low
// twelve bits.
bool may_spin(std::string_view code) {
  constexpr std::uint16_t kYield = 0x946;
  for (std::size_t offset = 0; offset + kInstructionBytes <= code.size(); offset += kInstructionBytes) {
    if ((record_at<std::uint16_t>(code, offset, "an instruction") & 0xfffU) == kYield) return true;
  }
  return false;
}

class MachineCode : public Program {
 public:
  MachineCode(std::string bytes, std::shared_ptr<Disassembly> disassembly)
      : cubin_(std::move(bytes)), disassembly_(std::move(disassembly)) {
    for (const CubinSymbol& symbol : cubin_.symbols()) {
      if (!symbol.is_kernel) continue;
      kernels_.push_back(&symbol);
      entries_.push_back({std::string(symbol.name), 1 + cubin_.code_of(symbol).bytes.size()});
    }
  }

  bool announce(std::size_t entry) const override {
    const std::vector<const CubinCode*> sections = sections_of(entry);
    if (!may_wait(sections) || reason_to_refuse(sections)) return false;
    for (const CubinCode* code : sections) disassembly_->announce(cubin_.architecture(), code->bytes);
    return true;
  }

  std::optional<Kernel> lower(std::size_t entry) const override {
    const std::vector<const CubinCode*> sections = sections_of(entry);
    if (!may_wait(sections)) return std::nullopt;
    if (const auto reason = reason_to_refuse(sections)) throw Unsupported(*reason);
    return lift_kernel(cubin_, *kernels_[entry], [&](const CubinCode& code) {
      return disassembly_->lines_of(cubin_.architecture(), code.bytes);
    });
  }

  std::vector<Place> places_of(std::size_t entry, const Kernel& kernel) const override {
    std::vector<Place> places = kernel.places;
    if (!cubin_.has_lines()) return places;
    const std::string function = std::to_string(kernels_[entry] - cubin_.symbols().data());
    const NvdisasmOutput output =
        run_nvdisasm({"--print-code", "--no-dataflow", "--print-line-info-inline", "--cuda-function-index", function},
                     cubin_.bytes());
    std::multimap<std::size_t, PlaceId> by_offset;
    for (PlaceId id = 1; id < places.size(); ++id) by_offset.emplace(places[id].text_offset, id);
    std::vector<Place> frames;  // the innermost first
    bool follows_instruction = false;
    for (std::string_view rest = output.text; !rest.empty();) {
      const std::string_view line = take_line(rest);
      if (const auto frame = parse_frame(line)) {
        if (std::exchange(follows_instruction, false)) frames.clear();
        frames.push_back(*frame);
      } else if (const auto listed = parse_listed_instruction(line)) {
        follows_instruction = true;
        for (auto [at, end] = by_offset.equal_range(listed->position); at != end; ++at)
          give_frames(places, at->second, frames);
      }
    }
    return places;
  }

 private:
  // The kernel's own, and those of the functions that it names.
  std::vector<const CubinCode*> sections_of(std::size_t entry) const {
    std::vector<const CubinCode*> sections{&cubin_.code_of(*kernels_.at(entry))};
    std::set<const CubinCode*> seen{sections.front()};
    for (std::size_t index = 0; index < sections.size(); ++index) {
      for (const auto& [offset, symbol] : sections[index]->relocations) {
        if (symbol->is_function && symbol->section != 0 && seen.insert(&cubin_.code_of(*symbol)).second)
          sections.push_back(&cubin_.code_of(*symbol));
      }
    }
    return sections;
  }

  static bool may_wait(const std::vector<const CubinCode*>& sections) {
    const auto calls_elsewhere = [](const auto& relocation) {
      return relocation.second->is_function && relocation.second->section == 0 &&
             !is_runtime_function(relocation.second->name);
    };
    return std::ranges::any_of(sections, [&](const CubinCode* code) {
      return code->may_sync || may_spin(code->bytes) || std::ranges::any_of(code->relocations, calls_elsewhere);
    });
  }

  std::optional<Unsupported> reason_to_refuse(const std::vector<const CubinCode*>& sections) const {
    if (cubin_.architecture() < kOldestArchitecture || cubin_.architecture() > kNewestArchitecture) {
      return Unsupported::without_ptx(
          fmt::format("there is no PTX, and machine code is read for sm_{} to sm_{}, not for sm_{}",
                      kOldestArchitecture, kNewestArchitecture, cubin_.architecture()));
    }
    if (cubin_.architecture() < kHopperArchitecture && std::ranges::any_of(sections, &CubinCode::has_mbarriers))
      return Unsupported::without_ptx(
          "there is no PTX, and machine code before sm_90 works its mbarriers by plain loads and stores");
    std::size_t instructions = 0;
    for (const CubinCode* code : sections) instructions += code->bytes.size() / kInstructionBytes;
    if (instructions <= kMaxInstructionsInKernel) return std::nullopt;
    return Unsupported(fmt::format("it has over {} machine instructions", kMaxInstructionsInKernel));
  }

  // //## File "k.cu", line 7 inlined at "k.cu", line 20
  std::optional<Place> parse_frame(std::string_view line) const {
    constexpr std::string_view kBefore = "//## File \"";
    constexpr std::string_view kBetween = "\", line ";
    const std::size_t start = line.find(kBefore);
    const std::size_t end = start == std::string_view::npos ? start : line.find(kBetween, start + kBefore.size());
    if (end == std::string_view::npos) return std::nullopt;
    const std::string_view number = line.substr(end + kBetween.size());
    const std::scoped_lock lock(files_mutex_);
    return Place{*files_.emplace(line.substr(start + kBefore.size(), end - start - kBefore.size())).first,
                 parse_number<std::uint32_t>(number.substr(0, number.find(' '))).value_or(0)};
  }

  static void give_frames(std::vector<Place>& places, PlaceId id, const std::vector<Place>& frames) {
    if (frames.empty()) return;
    PlaceId caller = places[id].caller;
    for (std::size_t index = frames.size(); index-- > 1;) {
      places.push_back(
          {frames[index].file, frames[index].line, std::exchange(caller, static_cast<PlaceId>(places.size()))});
    }
    places[id] = {frames.front().file, frames.front().line, caller, places[id].text_offset};
  }

  Cubin cubin_;
  std::shared_ptr<Disassembly> disassembly_;
  std::vector<const CubinSymbol*> kernels_;
  mutable std::mutex files_mutex_;
  mutable std::set<std::string> files_;
};

}  // namespace

std::unique_ptr<Program> read_machine_code(std::string bytes, std::shared_ptr<Disassembly> disassembly) {
  return std::make_unique<MachineCode>(std::move(bytes), std::move(disassembly));
}

}  // namespace whyhang::barrier
