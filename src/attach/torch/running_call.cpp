#include "attach/torch/running_call.h"

#include <algorithm>
#include "analyzer/ingest/io/limits.h"
#include "inspect/torch_functions.h"
#include "trace/frame_origin.h"

namespace whyhang::attach {
namespace {

constexpr std::string_view kDistributedFile = "/distributed/distributed_c10d.py";

std::optional<std::int32_t> small_number(Objects& objects, const std::vector<Item>& locals, std::string_view name) {
  const std::optional<std::int64_t> number = objects.integer(objects.find(locals, name));
  return number >= 0 && number <= kMaxRanks ? std::optional(static_cast<std::int32_t>(*number)) : std::nullopt;
}

void read_arguments(Objects& objects, const std::vector<Item>& locals, const std::vector<TorchGroup>& groups,
                    RunningCall& call) {
  const Address given = objects.find(locals, "group");
  const auto group = std::ranges::find_if(groups, [&](const TorchGroup& one) {
    return objects.type_name(given) == "NoneType" ? one.is_default : one.object == given;
  });
  if (group == groups.end()) return;
  call.group = group - groups.begin();
  call.tag = static_cast<std::int32_t>(objects.integer(objects.find(locals, "tag")).value_or(0));
  for (const std::string name : {"src", "dst"}) {
    if (const auto global = small_number(objects, locals, name)) call.peer = group->place_of(*global);
    if (const auto place = small_number(objects, locals, "group_" + name); place && *place < group->size)
      call.peer = place;
  }
}

NewGroup read_new_group(Objects& objects, const std::vector<Item>& locals, bool is_default) {
  NewGroup group{is_default ? "0" : objects.text(objects.find(locals, "group_name"))};
  for (const Address rank : objects.elements(objects.find(locals, "global_ranks_in_group")))
    group.ranks.push_back(objects.integer(rank).value_or(0));
  group.rank = small_number(objects, locals, is_default ? "rank" : "group_rank").value_or(-1);
  group.size = small_number(objects, locals, is_default ? "world_size" : "group_size").value_or(0);
  return group;
}

std::optional<ShardedModule> read_sharded_module(Objects& objects, const std::vector<Item>& locals) {
  const Address unit = objects.find(locals, "self");
  const std::vector<Address> parameters = objects.elements(objects.attribute(unit, "fsdp_params"));
  if (parameters.empty()) return std::nullopt;
  ShardedModule module{objects.text(objects.attribute(unit, "_module_fqn"))};
  if (module.name.empty()) module.name = "the root module";
  const Address reduced = objects.find(locals, "fsdp_params_with_grad");
  const std::vector<Address> list = objects.elements(reduced);
  const std::set<Address> with_gradient(list.begin(), list.end());
  if (reduced != 0) module.without_gradient.emplace();
  for (const Address parameter : parameters) {
    if (reduced != 0 && !with_gradient.contains(parameter))
      module.without_gradient->push_back(module.parameters.size());
    module.parameters.push_back(objects.text(objects.attribute(parameter, "_param_fqn")));
  }
  return module;
}

}  // namespace

RunningCall read_running_call(Interpreter& python, const PythonFrames& frames, const std::vector<TorchGroup>& groups) {
  Objects& objects = python.objects();
  RunningCall call;
  bool is_innermost = true;
  for (const PythonFrame& frame : frames) {
    const CodeObject& code = *frame.code;
    is_innermost = is_innermost && code.kind == trace::FrameKind::framework;
    if (frame.is("/nn/parallel/distributed.py", "forward") && call.forward_of == 0)
      call.forward_of = objects.find(python.locals_of(frame), "self");
    if (!is_innermost) continue;
    if (trace::is_distributed_function(code.file, code.function) && call.function.empty()) {
      call.function = code.function;
      read_arguments(objects, python.locals_of(frame), groups, call);
    }
    const bool is_default = frame.is(kDistributedFile, "init_process_group") ||
                            frame.is("/distributed/rendezvous.py", "_create_c10d_store");
    if (!call.new_group && (is_default || frame.is(kDistributedFile, "_new_process_group_helper")))
      call.new_group = read_new_group(objects, python.locals_of(frame), is_default);
    if (!call.sharded_module && trace::is_of_fsdp(inspect::purpose_of_function(code.file, code.function)))
      call.sharded_module = read_sharded_module(objects, python.locals_of(frame));
  }
  return call;
}

bool is_in_backward(const PythonFrames& frames) {
  return std::ranges::any_of(
      frames, [](const PythonFrame& frame) { return frame.is("/torch/autograd/__init__.py", "backward"); });
}

}  // namespace whyhang::attach
