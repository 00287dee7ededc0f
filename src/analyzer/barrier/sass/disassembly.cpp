#include "analyzer/barrier/sass/disassembly.h"

#include <fmt/format.h>

#include <algorithm>
#include <mutex>
#include <set>
#include <thread>
#include <utility>

#include "analyzer/barrier/sass/cubin.h"
#include "analyzer/barrier/sass/instruction.h"
#include "analyzer/barrier/sass/nvdisasm.h"
#include "analyzer/ingest/io/cursor.h"
#include "analyzer/model/parallel.h"
#include "trace/hash.h"

namespace whyhang::barrier {
namespace {

constexpr std::size_t kSmallestBatch = 30'000;
constexpr std::size_t kLargestBatch = 200'000;
constexpr std::size_t kMaxDistinctInstructions = 20'000'000;
constexpr std::size_t kLongestComplaint = 160;
constexpr unsigned kBitsBeforeSchedule = 41;  // in the second word; stalls, scoreboards and reuse follow
constexpr const char* kHowToGetNvdisasm =
    "run `pip install 'whyhang[sass]'`, or put the nvdisasm of a recent CUDA Toolkit on PATH";

// The instructions that errors such as "Unrecognized operation ... at address 0x00000010" name.
std::set<std::size_t> instructions_named_in(std::string_view errors) {
  constexpr std::string_view kSign = "at address 0x";
  std::set<std::size_t> named;
  for (std::size_t at = 0; (at = errors.find(kSign, at)) != std::string_view::npos;) {
    at += kSign.size();
    if (const auto address = parse_number<std::uint64_t>(errors.substr(at, 8), 16))
      named.insert(*address / kInstructionBytes);
  }
  return named;
}

}  // namespace

struct Disassembly::Batch {
  std::uint32_t architecture = 0;
  std::vector<Pending> instructions;
  std::string* text = nullptr;
  std::string failure;
};

std::size_t Disassembly::HashOfEncoding::operator()(const Encoding& encoding) const noexcept {
  return trace::Hash().add(encoding.first).add(encoding.second).value();
}

Disassembly::Encoding Disassembly::encoding_at(std::string_view code, std::size_t offset) {
  return {record_at<std::uint64_t>(code, offset, "an instruction"),
          record_at<std::uint64_t>(code, offset + 8, "an instruction")};
}

Disassembly::Encoding Disassembly::key_of(Encoding encoding) {
  return {encoding.first, encoding.second & ((1ULL << kBitsBeforeSchedule) - 1)};
}

void Disassembly::announce(std::uint32_t architecture, std::string_view code) {
  if (nvdisasm_path().empty()) return;
  const std::scoped_lock lock(mutex_);
  InstructionSet& set = sets_[architecture];
  if (set.lines.size() > kMaxDistinctInstructions) return;
  for (std::size_t offset = 0; offset < code.size(); offset += kInstructionBytes) {
    const Encoding whole = encoding_at(code, offset);
    const auto [entry, is_new] = set.lines.try_emplace(key_of(whole));
    if (is_new) set.pending.push_back({whole, &entry->second});
  }
}

// One bad instruction fails the whole batch, so it is tried once more without those that nvdisasm names.
void Disassembly::disassemble(Batch& batch) {
  const std::string architecture = fmt::format("SM{}{}", batch.architecture, batch.architecture >= 90 ? "a" : "");
  NvdisasmOutput output;
  for (int attempt = 0; attempt < 2 && !batch.instructions.empty(); ++attempt) {
    std::vector<std::uint64_t> words;
    for (const Pending& pending : batch.instructions)
      words.insert(words.end(), {pending.whole.first, pending.whole.second});
    output = run_nvdisasm({"--binary", architecture, "--no-dataflow", "--print-raw"},
                          {reinterpret_cast<const char*>(words.data()), 8 * words.size()});
    if (output.errors.empty()) break;
    batch.failure = output.errors.substr(
        0, std::min({output.errors.find('\n'), output.errors.find(" at address"), kLongestComplaint}));
    const std::set<std::size_t> bad = instructions_named_in(output.errors);
    if (bad.empty()) return;
    std::erase_if(batch.instructions,
                  [&](const Pending& pending) { return bad.contains(&pending - batch.instructions.data()); });
  }
  batch.text->reserve(output.text.size());  // so that the lines do not move
  for (std::string_view rest = output.text; !rest.empty();) {
    const auto listed = parse_listed_instruction(take_line(rest));
    if (!listed || listed->position / kInstructionBytes >= batch.instructions.size()) continue;
    *batch.instructions[listed->position / kInstructionBytes].line = {
        {batch.text->data() + batch.text->size(), listed->text.size()}, listed->position};
    batch.text->append(listed->text);
  }
}

void Disassembly::catch_up() {
  const std::scoped_lock lock(mutex_);
  std::vector<Batch> batches;
  for (auto& [architecture, set] : sets_) {
    const std::vector<Pending> pending = std::exchange(set.pending, {});
    const std::size_t size = std::clamp<std::size_t>(
        1 + (pending.size() / std::max(1U, std::thread::hardware_concurrency())), kSmallestBatch, kLargestBatch);
    for (auto first = pending.begin(); first != pending.end();) {
      const auto last = first + std::min(static_cast<std::ptrdiff_t>(size), pending.end() - first);
      batches.push_back({architecture, {std::exchange(first, last), last}, &texts_.emplace_back()});
    }
  }
  for_each_in_parallel(batches.size(), [&](std::size_t index) { disassemble(batches[index]); });
  for (const Batch& batch : batches) {
    if (!batch.failure.empty()) sets_[batch.architecture].failure = batch.failure;
  }
}

std::vector<SassLine> Disassembly::lines_of(std::uint32_t architecture, std::string_view code) {
  if (nvdisasm_path().empty())
    throw Unsupported("there is no PTX, and no nvdisasm to read the machine code with", kHowToGetNvdisasm);
  std::vector<SassLine> lines;
  lines.reserve(code.size() / kInstructionBytes);
  const auto look_up = [&] {
    const std::shared_lock lock(mutex_);
    const auto set = sets_.find(architecture);
    for (std::size_t offset = lines.size() * kInstructionBytes; set != sets_.end() && offset < code.size();
         offset += kInstructionBytes) {
      const auto found = set->second.lines.find(key_of(encoding_at(code, offset)));
      if (found == set->second.lines.end() || found->second.text.empty()) break;
      lines.push_back(found->second);
    }
    return lines.size() * kInstructionBytes == code.size();
  };
  if (look_up()) return lines;
  announce(architecture, code);
  catch_up();
  if (look_up()) return lines;
  const std::shared_lock lock(mutex_);
  const InstructionSet& set = sets_.at(architecture);
  if (set.failure.empty() && set.lines.size() > kMaxDistinctInstructions)
    throw Unsupported(fmt::format("the kernels have over {} distinct instructions in all", kMaxDistinctInstructions),
                      "check fewer at a time, with --kernel");
  throw Unsupported(fmt::format("{} cannot read its machine code for sm_{}: {}", nvdisasm_path(), architecture,
                                set.failure.empty() ? "it printed nothing" : set.failure),
                    kHowToGetNvdisasm);
}

bool Disassembly::has_failed() const {
  const std::shared_lock lock(mutex_);
  return std::ranges::any_of(sets_, [](const auto& entry) {
    return !entry.second.failure.empty() || entry.second.lines.size() > kMaxDistinctInstructions;
  });
}

}  // namespace whyhang::barrier
