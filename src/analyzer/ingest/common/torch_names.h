// PyTorch's names for operations, types and frames, which its dumps and logs share.
#pragma once

#include <span>
#include <string_view>

#include "analyzer/ingest/common/observation.h"

namespace whyhang {

// Of any spelling: `_all_gather_base`, `ALLGATHER`, `AllGather`. Unknown if it is none of ours.
trace::Operation operation_named(std::string_view name);
// Of "nccl2", "gloo" or "xccl".
BackendName backend_named(std::string_view name);
trace::DataType torch_type_named(std::string_view name);

bool is_default_group(std::string_view key, std::string_view description);
// Empty unless a group with this description is a dimension of a mesh.
std::string_view mesh_dimension_in(std::string_view description);
// "the default group", or by its description if it has one.
std::string name_group(std::string_view key, std::string_view description);

struct FrameView {
  std::string_view file;
  std::string_view function;
  std::uint32_t line = 0;
};

// Keeps the frames that a trace would.
SeenStack stack_of(std::span<const FrameView> innermost_first);

}  // namespace whyhang
