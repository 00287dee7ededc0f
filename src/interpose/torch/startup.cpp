#include "interpose/torch/startup.h"

#include <charconv>
#include <optional>
#include <string_view>

#include "interpose/calls/creation.h"
#include "interpose/calls/launcher.h"
#include "interpose/lifecycle/lifecycle.h"
#include "interpose/loader/loaded_objects.h"
#include "interpose/os/fork_local.h"
#include "interpose/os/growing_map.h"
#include "interpose/python/exceptions.h"
#include "interpose/torch/adapter.h"
#include "interpose/torch/groups.h"
#include "interpose/torch/hooks.h"

namespace whyhang::interpose::torch {
namespace {

ForkLocal<GrowingMap<std::uint16_t, 256>> ports;  // by TCPStore

}  // namespace

// PyTorch builds an NCCL communicator at its first use. The key is "GROUP//cuda//NAME" behind any prefixes, where the
// name of one between two ranks is "LOWER:HIGHER", and the first member sets it.
void await_unique_id(std::optional<ScopedCreation>& creation, std::string_view key, std::size_t id_count) {
  constexpr std::string_view kDevice = "//cuda//";
  const std::size_t device = key.rfind(kDevice);
  trace::Writer* writer = device == std::string_view::npos ? nullptr : recorder();
  if (writer == nullptr) return;
  const std::string_view prefixes = key.substr(0, device);
  const Group group = group_named(prefixes.substr(prefixes.rfind('/') + 1));
  const trace::ThreadEntry* thread = calling_thread(*writer);
  if (group.entry == 0 || thread == nullptr || thread->wait.kind == trace::WaitKind::creation) return;
  const std::string_view name = key.substr(device + kDevice.size());
  std::int32_t first = 0;
  if (name.find(':') != std::string_view::npos) std::from_chars(name.begin(), name.end(), first);
  // The id may be on its way through a busy store, so this wait proves nothing.
  creation.emplace(*writer,
                   trace::CreationEntry{.group = group.entry,
                                        .rank = group.rank,
                                        .size = group.size,
                                        .awaited = first,
                                        .kind = trace::CreationKind::unique_id,
                                        .id_count = static_cast<std::uint32_t>(id_count)},
                   trace::Wait{.has_timeout = 1});
}

void note_key_of_gloo(const void* store, std::string_view key) {
  if (creation_awaiting_group == nullptr) return;
  trace::CreationEntry& entry = creation_awaiting_group->entry();
  const std::uint16_t port = ports->get(key_of(store));
  if (entry.group != 0 || entry.key != 0 || port == 0) return;
  creation_awaiting_group->set_key(trace::Hash().add(port).add(key.substr(0, key.rfind('/'))).add(entry.size).value());
}

Word init_module(Word (*real)(Word, Word, Word, Word, Word, Word), Word first, Word second, Word third, Word fourth,
                 Word fifth, Word sixth) {
  const Word result = real(first, second, third, fourth, fifth, sixth);
  const auto owner = object_at(reinterpret_cast<void*>(real));
  const bool is_pytorch = owner && owner->soname.starts_with("libtorch_python");
  if (is_pytorch && result != 0) learn_distributed_errors(reinterpret_cast<PythonObject*>(result));
  if (trace::Writer* writer =
          is_pytorch && result != 0 && is_expected_rank() ? start_recording_in_silence() : nullptr) {
    registered_thread(*writer);
    record_missing_torch_hooks();
    watch_exceptions();
  }
  return result;
}

// Launchers build stores too, but not from this file.
void connect_store(void (*real)(void*, void*, void*), void* store, void* host, void* options) {
  ports->set(key_of(store), *static_cast<const std::uint16_t*>(options));  // the first of its fields
  const bool is_of_a_rank = is_called_from("/distributed/rendezvous.py");
  const Value place = is_of_a_rank ? adapter.call(AdapterFunction::describe_rendezvous) : Value{};
  trace::Writer* writer = place.items.empty() ? nullptr : start_recording();
  if (writer == nullptr) {
    real(store, host, options);
    return;
  }
  adapter.learn_opcodes();
  const auto rank = static_cast<std::int32_t>(place[0].number);
  const auto size = static_cast<std::int32_t>(place[1].number);
  ScopedCreation creation(*writer, {.group = announce_main_group(*writer, place[2], rank, size),
                                    .rank = rank,
                                    .size = size,
                                    .kind = trace::CreationKind::group});
  real(store, host, options);
  creation.conclude(trace::Progress::finished);
}

}  // namespace whyhang::interpose::torch
