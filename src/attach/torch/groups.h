// A rank's process groups, and the calls that PyTorch remembers of them.
#pragma once

#include <memory>
#include <optional>
#include <set>
#include "attach/python/interpreter.h"
#include "attach/torch/native_objects.h"
#include "trace/operation.h"

namespace whyhang::attach {

struct GroupCall {
  std::uint64_t identity = 0;  // the same at each look
  trace::Signature signature;  // without a root
  std::uint64_t index = 0;     // of a collective
  bool is_on_device = false;
  bool is_finished = false;
  std::int32_t partner = trace::kNoPeer;  // a member with which this unfinished collective has exchanged data
  std::uint64_t made_unix_time_ns = 0;    // these three are zero if they are not known
  Address thread_handle = 0;
  std::shared_ptr<const PythonFrames> frames;

  bool is_transfer() const { return trace::is_point_to_point(signature.operation); }
};

// The backends of a group that count their collectives together.
struct GroupBackend {
  trace::Backend kind{};
  bool is_counted = true;
  bool is_hooked = false;  // Flight Recorder's hook counts for it
  std::uint64_t collectives = 0;
  std::vector<GroupCall> calls;  // from the oldest
  // Gloo's unfinished collectives, by the condition variables on which threads wait for them.
  std::optional<std::vector<Address>> conditions;
};

struct TorchGroup {
  Address object = 0;  // in Python
  Address native = 0;
  std::string name;
  std::string description;
  bool is_default = false;
  std::vector<std::uint32_t> ranks;  // none for the default group
  std::int32_t rank = -1;            // if it is known
  std::int32_t size = 0;
  std::uint16_t store_port = 0;
  std::vector<GroupBackend> backends;

  // Of a global rank.
  std::optional<std::int32_t> place_of(std::int64_t global_rank) const;
};

// What Python alone knows of them. Their backends count nothing.
std::vector<TorchGroup> list_groups(Interpreter& python);
// Adds what their C++ objects say. Returns the Flight Recorders that they name. Throws UnexpectedLayout.
std::set<Address> read_backends(Interpreter& python, NativeObjects& native, std::vector<TorchGroup>& groups);
// Replaces the backends' calls by the recorder's, where it has some. Throws UnexpectedLayout.
void read_flight_recorder(Interpreter& python, NativeObjects& native, Address recorder,
                          std::vector<TorchGroup>& groups);

}  // namespace whyhang::attach
