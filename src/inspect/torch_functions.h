// What the Python functions on the stack of a call say about it.
#pragma once

#include <array>
#include <string_view>

#include "trace/format.h"

namespace whyhang::inspect {

struct PurposefulFunction {
  std::string_view end_of_path;
  std::string_view name;
  trace::Purpose purpose;
};
inline constexpr std::array<PurposefulFunction, 15> kPurposefulFunctions{{
    {"/nn/parallel/distributed.py", "_default_broadcast_coalesced", trace::Purpose::buffers},
    {"/distributed/utils.py", "_verify_param_shape_across_processes", trace::Purpose::model_check},
    {"/distributed/utils.py", "_sync_module_states", trace::Purpose::initial_state},
    {"/paddle/distributed/parallel.py", "sync_params_buffers", trace::Purpose::initial_state},
    {"/_fsdp_param_group.py", "unshard", trace::Purpose::unshard},
    {"/_fsdp_param_group.py", "post_backward", trace::Purpose::reduce_shards},
    {"/fsdp/_flat_param.py", "_all_gather_flat_param", trace::Purpose::unshard},
    {"/fsdp/flat_param.py", "_all_gather_flat_param", trace::Purpose::unshard},
    {"/fsdp/_runtime_utils.py", "_reduce_grad", trace::Purpose::reduce_shards},
    {"/fsdp/_runtime_utils.py", "_reduce_grad_no_shard", trace::Purpose::reduce_shards},
    {"/runtime/zero/partitioned_param_coordinator.py", "fetch_sub_module", trace::Purpose::zero_parameters},
    {"/runtime/zero/stage_1_and_2.py", "average_tensor", trace::Purpose::zero_gradients},
    {"/runtime/zero/stage3.py", "__reduce_and_partition_ipg_grads", trace::Purpose::zero_gradients},
    {"/core/distributed/param_and_grad_buffer.py", "start_grad_sync", trace::Purpose::megatron_gradients},
    {"/core/distributed/param_and_grad_buffer.py", "start_param_sync", trace::Purpose::megatron_parameters},
}};

inline trace::Purpose purpose_of_function(std::string_view file, std::string_view function) {
  for (const PurposefulFunction& known : kPurposefulFunctions) {
    if (function == known.name && file.ends_with(known.end_of_path)) return known.purpose;
  }
  return trace::Purpose::unknown;
}

inline bool only_makes_the_call(std::string_view file) {
  return file.ends_with("/distributed/distributed_c10d.py") || file.ends_with("/distributed/c10d_logger.py");
}

}  // namespace whyhang::inspect
