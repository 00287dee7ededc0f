// One rank's copy of a model that DDP or another wrapper has. trace/ddp_entries.h defines steps and rounds.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "analyzer/model/site.h"
#include "trace/ddp_entries.h"

namespace whyhang {

struct Member;
struct Process;

enum class Use : std::uint8_t { unknown, not_used, used };

struct Parameter {
  std::string name;
  std::uint8_t mixed_depth = 0;
  // In the latest round:
  bool ready = false;
  bool hooked = false;
  trace::Mark mark{};
  Use use_in_forward{};
  bool frozen = false;
  bool replaced = false;
  bool bypasses_outputs = false;
  // In any:
  bool ever_hooked = false;
  bool ever_used = false;
  bool starved = false;
  bool returned = false;
  bool had_nested_gradient = false;
  const Site* use_site = nullptr;
  const Site* outside_use_site = nullptr;
  const Site* nested_use_site = nullptr;
  bool is_reduced = false;  // by another wrapper than DDP, in the latest round
};

using ParameterIndices = std::vector<std::uint32_t>;

struct Output {
  std::string_view path;
  std::string_view hidden_in;
  std::string_view sealed_in;
  trace::OutputUse use{};
  ParameterIndices parameters;
};

struct Review {
  std::uint32_t step = 0;
  const Site* forward_site = nullptr;
  const Site* backward_site = nullptr;
  std::vector<Output> outputs;
};

struct Layout {
  std::vector<ParameterIndices> buckets;
};

struct Occurrences {
  std::uint32_t count = 0;
  std::uint32_t first_step = 0;
  const Site* first_site = nullptr;
};

struct Forward {
  std::uint64_t order = 0;  // among the process's calls
  std::uint32_t step = 0;
  const Site* site = nullptr;
  bool no_sync = false;
  double time = 0;                   // in seconds since its process began
  std::uint64_t backward_order = 0;  // under other wrappers than DDP, once its backward has begun
};

struct Shape {
  std::string_view name;
  std::string_view shape;
};

// What a rank has handed to DDP, whether or not DDP accepted it.
struct Wrapping {
  std::uint64_t identity = 0;
  std::uint64_t order = 0;  // calls up to this order came before it
  const Site* site = nullptr;
  std::uint32_t replicas = 0;
  std::vector<Shape> parameters;
  std::uint32_t world = 0;
};

struct Definition {
  std::string_view name;
  const Site* site = nullptr;
};

// See trace::SourceEntry.
struct ModelSource {
  trace::Framework framework{};
  const Site* forward = nullptr;
  const Site* loss = nullptr;
  std::vector<Definition> definitions;
};

struct Round {
  std::uint32_t step = 0;
  trace::RoundState state{};
  std::uint64_t order = 0;  // of its forward among the process's calls; zero if that has scrolled away
  const Site* forward_site = nullptr;
  const Site* backward_site = nullptr;
  std::uint32_t launched_buckets = 0;
  std::vector<Output> outputs;  // if backward left it unfinished
  std::optional<std::uint32_t> marked_twice;
  trace::Mark second_mark{};
  bool abandoned = false;
  bool restricted_inputs = false;
};

struct Replica {
  const Process* process = nullptr;
  const Member* member = nullptr;  // through which its buckets go
  std::uint64_t identity = 0;
  std::string_view name;
  const Site* site = nullptr;
  std::uint32_t replicas = 0;
  bool find_unused_parameters = false;
  bool static_graph = false;
  std::vector<Parameter> parameters;
  std::vector<Layout> layouts;  // never empty; the last is that of the latest round
  std::vector<Review> reviews;
  std::uint32_t steps = 0;
  std::uint32_t finished_rounds = 0;
  std::uint32_t split_rounds = 0;
  Occurrences no_sync;
  Occurrences without_backward;
  Round round;
  Occurrences bypassed;
  Occurrences applied_unreduced;
  std::uint64_t elements = 0;
  std::vector<Forward> forwards;  // those that history still holds
  ModelSource source;
  std::uint32_t world = 0;
  trace::Wrapper wrapper{};

  const std::vector<ParameterIndices>& buckets() const { return layouts.back().buckets; }
  std::size_t ready_in(const ParameterIndices& bucket) const {
    std::size_t ready = 0;
    for (const std::uint32_t index : bucket) ready += parameters[index].ready ? 1 : 0;
    return ready;
  }
};

// A module whose parameters FSDP2 gathers and reduces together.
struct ShardedUnit {
  const Replica* replica = nullptr;
  const ParameterIndices* parameters = nullptr;
};

constexpr std::string_view name_of(trace::Wrapper wrapper) {
  switch (wrapper) {
    case trace::Wrapper::fsdp: return "FSDP";
    case trace::Wrapper::fsdp2: return "FSDP2";
    case trace::Wrapper::deepspeed: return "DeepSpeed";
    case trace::Wrapper::megatron: return "Megatron-Core";
    case trace::Wrapper::python_reducer: return "DDP's python_reducer";
    default: return "DDP";
  }
}

}  // namespace whyhang
