#include "interpose/python/stack.h"

#include <array>
#include <ranges>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "inspect/torch_functions.h"
#include "interpose/os/fork_local.h"
#include "interpose/python/code.h"
#include "interpose/python/exceptions.h"
#include "interpose/recorder/recorder.h"
#include "interpose/recorder/table_space.h"
#include "trace/entries.h"

namespace whyhang::interpose {
namespace {

using trace::FrameKind;
using trace::Purpose;

constexpr int kDeepestFrame = 200;

// DDP's Join does so for a rank that has run out of data, and Lightning before each manual_backward.
bool imitates_forward(std::string_view file, std::string_view function) {
  return (function == "main_hook" && file.ends_with("/nn/parallel/distributed.py")) ||
         (function == "prepare_for_backward" && file.ends_with("/overrides/distributed.py"));
}

struct CodeFacts {
  trace::Ref distributed_function;
  FrameKind kind;
  Purpose purpose;
  bool imitates_forward;
  bool calls_a_module;
  bool reduces_a_unit;
  bool saves_a_checkpoint;
};

ForkLocal<ModuleReaders> readers;
EntryCache<CodeFacts, 8192> codes;
EntryCache<trace::Ref, 16384> sites;

struct KnownStack {
  PythonCall call;
  // The frames whose first arguments lead to these.
  std::int16_t depth_of_module = -1;
  std::int16_t depth_of_reduction = -1;
};
EntryCache<KnownStack, 4096> stacks;
EntryCache<trace::Ref, 2> line_of_save;  // it has one key
constexpr std::uint64_t kLatestSave = 0x5a5e;
[[gnu::tls_model("initial-exec")]] constinit thread_local ScopedSuspendedStack::Identity suspended{};

ScopedSuspendedStack::Identity identify(PythonFrame innermost) {
  if (innermost.address() == suspended.innermost_frame) return suspended;
  return {innermost.address(), innermost ? innermost.key_of_stack(kDeepestFrame) : 0};
}

[[gnu::cold, gnu::noinline]] CodeFacts learn_facts(trace::Writer& writer, PythonLine place) {
  const std::string file = place.file();
  const std::string function = place.function();
  reconsider_own_packages(place);
  CodeFacts facts{.kind = kind_in_this_job(file), .imitates_forward = imitates_forward(file, function)};
  facts.calls_a_module = function == "_call_impl" && file.ends_with("/nn/modules/module.py");
  facts.saves_a_checkpoint = file.ends_with("/checkpoint/state_dict_saver.py");
  facts.reduces_a_unit = function == "foreach_reduce" && file.ends_with("/_fsdp_collectives.py");
  if (trace::is_distributed_function(file, function)) {
    facts.distributed_function = intern(writer, function);
  }
  facts.purpose = purpose_of_function(file, function);
  codes.set(place.code_key(), facts);
  return facts;
}

CodeFacts facts_of(trace::Writer& writer, const PythonLine& place) {
  const CodeFacts* known = codes.find(place.code_key());
  return known != nullptr ? *known : learn_facts(writer, place);
}

[[gnu::cold, gnu::noinline]] trace::Ref add_site(trace::Writer& writer, std::uint64_t key, const PythonLine& place,
                                                 trace::Ref caller) {
  make_room(writer);
  const trace::Ref site = writer.ref_of(
      &writer.add(trace::SiteEntry{intern(writer, place.file()), intern(writer, place.function()), place.line(), caller,
                                   jumps_of(writer, place), static_cast<std::uint32_t>(place.offset)}));
  sites.set(key, site);
  return site;
}

[[gnu::noinline]] const char* first_argument_at(PythonFrame frame, int depth) {
  while (frame && depth-- > 0) frame = frame.caller();
  const char* object = frame ? frame.argument(0) : nullptr;
  const bool is_cell = object != nullptr && std::string_view(type_name_of(object)) == "cell";
  return is_cell ? python_pointer(object, kCellContent) : object;
}

KnownStack find_users_site(trace::Writer& writer, PythonFrame frame) {
  KnownStack found{};
  PythonCall& call = found.call;
  std::array<PythonLine, kUserFramesKept> user_frames;
  std::size_t kept = 0;
  PythonLine package_frame{};
  PythonLine saving_frame{};  // a thread of dcp.async_save has no other
  for (std::int16_t depth = 0; frame && depth < kDeepestFrame && kept < kUserFramesKept;
       frame = frame.caller(), ++depth) {
    const PythonLine place = frame.place();
    const CodeFacts facts = facts_of(writer, place);
    if (facts.kind == FrameKind::user) user_frames[kept++] = place;
    if (facts.kind == FrameKind::package && package_frame.code == nullptr) package_frame = place;
    if (facts.saves_a_checkpoint && package_frame.code == nullptr) saving_frame = place;
    if (facts.calls_a_module && found.depth_of_module < 0 && call.purpose == Purpose::unknown)
      found.depth_of_module = depth;
    if (kept > 0) continue;
    if (facts.reduces_a_unit) found.depth_of_reduction = depth;
    if (facts.distributed_function != 0) call.function = facts.distributed_function;
    if (facts.imitates_forward) call.imitates_forward = true;
    if (facts.purpose == Purpose::unknown || call.purpose != Purpose::unknown) continue;
    call.purpose = facts.purpose;
    found.depth_of_module = trace::is_of_fsdp(call.purpose) ? depth : std::int16_t{-1};
  }
  call.in_user_code = kept > 0;
  if (kept == 0 && saving_frame.code != nullptr) call.site = line_of_save.get(kLatestSave);
  if (call.site != 0) return found;
  if (package_frame.code == nullptr) package_frame = saving_frame;
  if (kept == 0 && package_frame.code != nullptr) user_frames[kept++] = package_frame;
  call.site = site_of(writer, std::span(user_frames).first(kept));
  return found;
}

// With what may differ between two calls from one stack.
PythonCall complete(trace::Writer& writer, KnownStack known, const char* thread, PythonFrame frame) {
  known.call.in_handler = exception_being_handled(thread) != nullptr;
  if (known.depth_of_module < 0 || readers->find_module == nullptr) return known.call;
  const char* module = first_argument_at(frame, known.depth_of_module);
  if (module != nullptr) known.call.module = readers->find_module(writer, module);
  if (module != nullptr && known.depth_of_reduction >= 0)
    known.call.detail = readers->note_reduction(writer, module, first_argument_at(frame, known.depth_of_reduction));
  return known.call;
}

// A copy of the site that has all frames too, or the site itself if the tables have little room.
trace::Ref add_frames_to(trace::Writer& writer, trace::Ref site, PythonFrame frame) {
  constexpr std::size_t kRoomForAFrame = 512;  // with its texts
  std::vector<PythonLine> places;
  for (; frame && std::ssize(places) < kDeepestFrame; frame = frame.caller()) {
    if (!places.empty() || !only_makes_the_call(frame.place().file())) places.push_back(frame.place());
  }
  if (frame || places.empty() || !make_room_for(writer, places.size() * kRoomForAFrame)) return site;
  std::vector<trace::FrameEntry> frames;
  trace::Hash digest;
  for (const PythonLine& place : std::views::reverse(places)) {
    const std::string file = place.file();
    const std::string function = place.function();
    const trace::FrameEntry& entry =
        frames.emplace_back(trace::FrameEntry{intern(writer, file), intern(writer, function), jumps_of(writer, place),
                                              place.line(), start_of_instruction(place), kind_of(writer, place)});
    digest.add(file).add(function).add(entry.line).add(entry.offset).add(entry.jumps != 0 ? 1 : 0);
  }
  trace::SiteEntry whole =
      *reinterpret_cast<const trace::SiteEntry*>(writer.memory() + site + sizeof(trace::EntryHead));
  whole.frames = writer.ref_of(writer.add_array<trace::FrameEntry>(frames).data());
  whole.frames_digest = digest.value();
  const trace::Ref added = writer.ref_of(&writer.add(whole));
  return added != 0 ? added : site;
}

[[gnu::cold, gnu::noinline]] KnownStack learn_stack(trace::Writer& writer, std::uint64_t key, PythonFrame innermost) {
  KnownStack known = find_users_site(writer, innermost);
  if (known.call.site != 0 && knows_opcodes()) known.call.site = add_frames_to(writer, known.call.site, innermost);
  stacks.set(key, known);
  return known;
}

}  // namespace

FrameKind kind_of(trace::Writer& writer, const PythonLine& place) { return facts_of(writer, place).kind; }

// A site is a frame and its caller's site, so they are made from the outside in.
trace::Ref site_of(trace::Writer& writer, std::span<const PythonLine> innermost_first) {
  trace::Ref site = 0;
  for (const PythonLine& place : std::views::reverse(innermost_first)) {
    const std::uint64_t key = trace::Hash().add(place.line_key()).add(site).value();
    const trace::Ref caller = std::exchange(site, sites.get(key));
    if (site == 0) site = add_site(writer, key, place, caller);
    if (site == 0) break;
  }
  return site;
}

trace::Ref site_at(trace::Writer& writer, std::string_view file, std::string_view function, std::uint32_t line) {
  const std::uint64_t key = trace::Hash().add(file).add(function).add(line).value();
  trace::Ref site = sites.get(key);
  if (site != 0) return site;
  site = writer.ref_of(&writer.add(trace::SiteEntry{intern(writer, file), intern(writer, function), line, 0}));
  sites.set(key, site);
  return site;
}

PythonCall read_python_stack(trace::Writer& writer) {
  const PythonFrame innermost = innermost_frame_of(python_thread());
  return innermost ? find_users_site(writer, innermost).call : PythonCall{};
}

PythonCall read_whole_python_stack(trace::Writer& writer) {
  const char* thread = python_thread();
  const PythonFrame innermost = innermost_frame_of(thread);
  if (!innermost) return {};
  const std::uint64_t key = identify(innermost).key;
  const KnownStack* known = stacks.find(key);
  return complete(writer, known != nullptr ? *known : learn_stack(writer, key, innermost), thread, innermost);
}

ScopedSuspendedStack::ScopedSuspendedStack() : suspended_(suspended, identify(innermost_frame_of(python_thread()))) {}

bool is_called_from(std::string_view end_of_path) {
  constexpr int kNearestFrames = 8;
  PythonFrame frame = innermost_frame_of(python_thread());
  for (int depth = 0; frame && depth < kNearestFrames; frame = frame.caller(), ++depth) {
    if (frame.place().file().ends_with(end_of_path)) return true;
  }
  return false;
}

void note_start_of_background_save(trace::Writer& writer) {
  const trace::Ref site = read_python_stack(writer).site;
  if (line_of_save.get(kLatestSave) == site) return;
  line_of_save.set(kLatestSave, site);
  stacks.clear();
}

void set_module_readers(ModuleReaders given) { *readers = given; }

}  // namespace whyhang::interpose
