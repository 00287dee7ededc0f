// The ring of PyTorch's Flight Recorder.
#include <algorithm>
#include <map>
#include <numeric>
#include <ranges>
#include <span>
#include "analyzer/ingest/common/torch_names.h"
#include "analyzer/ingest/io/cursor.h"
#include "attach/torch/groups.h"

namespace whyhang::attach {
namespace {

// By c10::ScalarType.
trace::DataType type_numbered(std::uint8_t number) {
  using enum trace::DataType;
  constexpr std::array kTypes{uint8,     int8,      int16,      int32,   int64,   float16, float32, float64,
                              complex32, complex64, complex128, boolean, unknown, unknown, unknown, bfloat16};
  return number < kTypes.size() ? kTypes[number] : unknown;
}

class EntryReader {
 public:
  EntryReader(Interpreter& python, NativeObjects& native)
      : python_(python), native_(native), memory_(native.memory()), layout_(native.layout()) {}

  // `name` is "all_reduce", or "send 0->1".
  GroupCall read(Address entry, const std::string& name, const TorchGroup& group) {
    const auto made_ns = memory_.read<std::uint64_t>(entry + layout_.entry_created);
    GroupCall call{
        .identity = trace::Hash().add(memory_.read<std::uint64_t>(entry + layout_.entry_id)).add(made_ns).value(),
        .signature = {.operation = operation_named(name)},
        .index = memory_.read<std::uint64_t>(entry + layout_.entry_sequence) - 1,
        .is_finished = memory_.flag(entry + layout_.entry_retired),
        .made_unix_time_ns = made_ns,
        .thread_handle = layout_.entry_thread < 0 ? 0 : memory_.pointer(entry + layout_.entry_thread),
        .frames = frames_of(memory_.pointer(entry + layout_.entry_traceback))};
    add_size(entry, call.signature, group.size);
    if (Cursor rest(name); call.is_transfer() && (rest.skip_past("->") || rest.skip_past("<-"))) {
      const std::optional<std::uint64_t> peer = rest.number();
      if (peer && std::cmp_less(*peer, group.size)) call.signature.peer = static_cast<std::int32_t>(*peer);
    }
    return call;
  }

 private:
  // The number of elements in each tensor. The sizes of all of them stand in one list.
  static std::vector<std::uint64_t> take_counts(const std::vector<std::uint64_t>& dimensions,
                                                std::span<const std::uint64_t>& sizes) {
    std::vector<std::uint64_t> counts;
    for (const std::uint64_t rank : dimensions) {
      expect(rank <= sizes.size());
      counts.push_back(std::accumulate(sizes.begin(), sizes.begin() + static_cast<std::ptrdiff_t>(rank),
                                       std::uint64_t{1}, std::multiplies()));
      sizes = sizes.subspan(rank);
    }
    return counts;
  }

  // Only a size that all ranks must have alike.
  void add_size(Address entry, trace::Signature& signature, std::int32_t ranks) {
    using enum trace::Operation;
    const std::vector<std::uint64_t> all_sizes = native_.words_of_small_vector(entry + layout_.entry_sizes);
    std::span<const std::uint64_t> sizes = all_sizes;
    const auto inputs = take_counts(native_.words_of_small_vector(entry + layout_.entry_input_dimensions), sizes);
    const auto outputs = take_counts(native_.words_of_small_vector(entry + layout_.entry_output_dimensions), sizes);
    expect(sizes.empty());
    const trace::Operation operation = signature.operation;
    const bool is_by_output = operation == scatter || inputs.empty();
    const std::vector<std::uint64_t>& counts = is_by_output ? outputs : inputs;
    if (counts.empty() || operation == barrier || operation == all_to_all) return;
    const auto fits_input = [&](std::uint64_t output) {
      return output == counts.front() || output == counts.front() * ranks;
    };
    if (operation == all_gather && (counts.size() > 1 || !std::ranges::all_of(outputs, fits_input))) return;
    signature.count = std::accumulate(counts.begin(), counts.end(), std::uint64_t{0});
    signature.type = type_numbered(memory_.read<std::uint8_t>(
        memory_.pointer(entry + (is_by_output ? layout_.entry_output_types : layout_.entry_input_types))));
  }

  std::shared_ptr<const PythonFrames> frames_of(Address traceback) {
    constexpr std::size_t kBytesOfAFrame = 16;  // its code, and the offset of its instruction
    if (traceback == 0) return nullptr;
    std::vector<std::pair<Address, int>> places;
    for (const Address frame : native_.in_vector(traceback + layout_.traceback_frames, kBytesOfAFrame))
      places.emplace_back(memory_.pointer(frame), memory_.read<int>(frame + sizeof(Address)));
    std::shared_ptr<const PythonFrames>& known = stacks_[places];
    if (known != nullptr) return known;
    PythonFrames frames;
    for (const auto& [code, offset] : places) {
      if (PythonFrame frame = python_.frame_at(code, offset); frame.code != nullptr) frames.push_back(std::move(frame));
    }
    return known = std::make_shared<PythonFrames>(std::move(frames));
  }

  Interpreter& python_;
  NativeObjects& native_;
  Memory& memory_;
  const TorchLayout& layout_;
  std::map<std::vector<std::pair<Address, int>>, std::shared_ptr<const PythonFrames>> stacks_;
};

GroupBackend* backend_for(TorchGroup& group, trace::Backend kind) {
  auto found = std::ranges::find_if(
      group.backends, [&](const GroupBackend& backend) { return backend.kind == kind && !backend.is_hooked; });
  if (found == group.backends.end()) found = std::ranges::find_if(group.backends, &GroupBackend::is_hooked);
  return found == group.backends.end() || !found->is_counted ? nullptr : &*found;
}

struct Remembered {
  std::uint64_t group_id = 0;
  std::vector<GroupCall> latest_first;
  bool has_finished_batch = false;
};

}  // namespace

void read_flight_recorder(Interpreter& python, NativeObjects& native, Address recorder,
                          std::vector<TorchGroup>& groups) {
  constexpr std::size_t kMaxEntriesRead = 1 << 15;
  Memory& memory = native.memory();
  const TorchLayout& layout = native.layout();
  if (recorder == 0 || layout.entry_bytes < 0) return;
  std::vector<std::pair<std::uint64_t, Address>> entries;
  for (const Address entry : native.in_vector(recorder + layout.recorder_entries, layout.entry_bytes))
    entries.emplace_back(memory.read<std::uint64_t>(entry + layout.entry_created), entry);
  expect(entries.size() <= memory.read<std::uint64_t>(recorder + layout.recorder_capacity));
  // The ring is in order from its oldest entry on.
  std::ranges::rotate(entries, std::ranges::min_element(entries));

  std::map<std::string_view, TorchGroup*> by_name;
  for (TorchGroup& group : groups) by_name[group.name] = &group;
  EntryReader reader(python, native);
  std::map<GroupBackend*, Remembered> remembered;
  for (const auto& [time, entry] : entries | std::views::reverse | std::views::take(kMaxEntriesRead)) {
    // A tuple has its last element first.
    const auto group = by_name.find(native.text(entry + layout.entry_group_names + native.bytes_of_a_string()));
    const std::string name = native.text(entry + layout.entry_name);
    const std::size_t colon = name.find(':');
    const BackendName library = backend_named(name.substr(0, colon));
    GroupBackend* backend = group == by_name.end() ? nullptr : backend_for(*group->second, library.known);
    if (backend == nullptr) continue;
    // A world that was destroyed had groups of the same names.
    const auto group_id = memory.read<std::uint64_t>(entry + layout.entry_group_id);
    Remembered& own = remembered.try_emplace(backend, Remembered{group_id}).first->second;
    if (own.group_id != group_id) continue;
    GroupCall call = reader.read(entry, name.substr(colon + 1), *group->second);
    call.is_on_device = library.runs_on_device;
    // Of a batch, only the last entry is retired.
    own.has_finished_batch = own.has_finished_batch || (name.ends_with(":coalesced") && call.is_finished);
    const bool is_over =
        !call.is_on_device && !call.is_transfer() && backend->conditions && backend->conditions->empty();
    call.is_finished = call.is_finished || own.has_finished_batch || is_over;
    const bool is_repeat = !own.latest_first.empty() && !own.latest_first.back().is_transfer() &&
                           own.latest_first.back().index == call.index;
    if (call.is_transfer() ||
        (call.signature.operation != trace::Operation::unknown && call.index < backend->collectives && !is_repeat))
      own.latest_first.push_back(std::move(call));
  }
  for (auto& [backend, own] : remembered) backend->calls.assign(own.latest_first.rbegin(), own.latest_first.rend());
}

}  // namespace whyhang::attach
