#include "analyzer/ingest/common/torch_names.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <utility>

#include "trace/frame_origin.h"

namespace whyhang {

trace::Operation operation_named(std::string_view name) {
  using enum trace::Operation;
  constexpr std::array kVariants{"coalesced", "oop", "base", "single", "intotensor", "tensor", "sparse", "anysource"};
  // clang-format off
  constexpr std::array<std::pair<std::string_view, trace::Operation>, 14> kStems{{
      {"allreduce", all_reduce}, {"sparseallreduce", all_reduce}, {"allgather", all_gather},
      {"reducescatter", reduce_scatter}, {"alltoall", all_to_all}, {"alltoallv", all_to_all}, {"broadcast", broadcast},
      {"reduce", reduce}, {"gather", gather}, {"scatter", scatter}, {"barrier", barrier}, {"allreducebarrier", barrier},
      {"send", send}, {"recv", recv}}};
  // clang-format on
  std::string letters;
  for (const unsigned char character : name) {
    if (std::isalpha(character) != 0) letters += static_cast<char>(std::tolower(character));
  }
  for (const std::string_view variant : kVariants) {
    if (letters.ends_with(variant)) letters.resize(letters.size() - variant.size());
  }
  const auto* found = std::ranges::find(kStems, letters, [](const auto& known) { return known.first; });
  return found == kStems.end() ? unknown : found->second;
}

BackendName backend_named(std::string_view name) {
  constexpr std::array kNamesOfNccl{"nccl", "nccl2", "nccl-lazy", "nccl-legacy"};
  constexpr std::array kOthersOnDevices{"ncclx", "xccl", "xccl2", "rccl", "rcclx", "mccl", "hccl"};
  if (name == "gloo") return {.known = trace::Backend::gloo};
  if (std::ranges::count(kNamesOfNccl, name) != 0) return {.known = trace::Backend::nccl, .runs_on_device = true};
  return {.name = std::string(name), .runs_on_device = std::ranges::count(kOthersOnDevices, name) != 0};
}

trace::DataType torch_type_named(std::string_view name) {
  using enum trace::DataType;
  // clang-format off
  constexpr std::array<std::pair<std::string_view, trace::DataType>, 18> kTypes{{
      {"Float", float32}, {"BFloat16", bfloat16}, {"Half", float16}, {"Long", int64}, {"Int", int32}, {"Byte", uint8},
      {"Double", float64}, {"Bool", boolean}, {"Char", int8}, {"Short", int16}, {"UInt16", uint16}, {"UInt32", uint32},
      {"UInt64", uint64}, {"ComplexHalf", complex32}, {"ComplexFloat", complex64}, {"ComplexDouble", complex128},
      {"Float8_e4m3fn", float8_e4m3fn}, {"Float8_e5m2", float8_e5m2}}};
  // clang-format on
  for (const auto& [spelling, type] : kTypes) {
    if (spelling == name) return type;
  }
  return unknown;
}

bool is_default_group(std::string_view key, std::string_view description) {
  return key == kDefaultGroupKey || description == "default_pg";
}

std::string_view mesh_dimension_in(std::string_view description) {
  constexpr std::string_view kOfDeviceMesh = "mesh_";
  constexpr std::array<std::pair<std::string_view, std::string_view>, 5> kOfMegatron{
      {{"DATA_PARALLEL_GROUP", "dp"},
       {"CONTEXT_PARALLEL_GROUP", "cp"},
       {"TENSOR_MODEL_PARALLEL_GROUP", "tp"},
       {"PIPELINE_MODEL_PARALLEL_GROUP", "pp"},
       {"EXPERT_MODEL_PARALLEL_GROUP", "ep"}}};
  if (description.starts_with(kOfDeviceMesh) && description != "mesh_default")
    return description.substr(kOfDeviceMesh.size());
  const auto* found = std::ranges::find(kOfMegatron, description, [](const auto& known) { return known.first; });
  return found == kOfMegatron.end() ? "" : found->second;
}

std::string name_group(std::string_view key, std::string_view description) {
  if (is_default_group(key, description)) return "the default group";
  if (const std::string_view dimension = mesh_dimension_in(description); !dimension.empty())
    return "mesh dimension " + std::string(dimension);
  const bool is_described = !description.empty() && description != "undefined";
  return "group \"" + std::string(is_described ? description : key) + "\"";
}

SeenStack stack_of(std::span<const FrameView> innermost_first) {
  SeenStack stack;
  const FrameView* package_frame = nullptr;
  const auto keep = [&](const FrameView& frame) {
    stack.frames.push_back({std::string(frame.file), std::string(frame.function), frame.line});
  };
  for (const FrameView& frame : innermost_first) {
    // A dump may hold C++ frames among Python's.
    if (!frame.file.ends_with(".py") && !frame.file.starts_with('<')) continue;
    const trace::FrameKind origin = trace::kind_of_file(frame.file);
    if (origin == trace::FrameKind::user) keep(frame);
    if (origin == trace::FrameKind::package && package_frame == nullptr) package_frame = &frame;
    if (stack.frames.empty() && trace::is_distributed_function(frame.file, frame.function))
      stack.function = frame.function;
    if (stack.frames.size() == trace::kUserFramesKept) break;
  }
  if (stack.frames.empty() && package_frame != nullptr) keep(*package_frame);
  return stack;
}

}  // namespace whyhang
