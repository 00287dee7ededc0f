#include "attach/torch/models.h"

#include <algorithm>
#include <deque>
#include <unordered_set>

namespace whyhang::attach {
namespace {

constexpr std::string_view kWrapperClass = "DistributedDataParallel";

// These hold no model of the program's, or very many other objects.
bool is_dead_end(Objects& objects, Address object) {
  constexpr std::array<std::string_view, 7> kTypes{"", "module", "type", "function", "Tensor", "Parameter", "ABCMeta"};
  return std::ranges::count(kTypes, objects.type_name(object)) != 0;
}

// A tensor's object holds its TensorImpl in one of its first two words, depending on the version.
void name_parameters(Objects& objects, Address root, const std::vector<Address>& tensors,
                     std::vector<std::string>& names) {
  constexpr std::size_t kLongestName = 1024;
  std::unordered_map<Address, std::size_t> indices;
  for (const Address tensor : tensors) indices.emplace(tensor, indices.size());
  std::unordered_set<Address> seen;
  for (std::vector<std::pair<Address, std::string>> modules{{root, ""}}; !modules.empty();) {
    const auto [module, prefix] = std::move(modules.back());
    modules.pop_back();
    if (!seen.insert(module).second || prefix.size() > kLongestName) continue;
    const std::vector<Item> attributes = objects.attributes(module);
    for (const auto& [name, parameter] : objects.items(objects.find(attributes, "_parameters"))) {
      for (const Address word : objects.memory().read<std::array<Address, 2>>(parameter + (2 * sizeof(Address)))) {
        if (const auto index = indices.find(word); index != indices.end() && names[index->second].empty())
          names[index->second] = prefix + objects.text(name);
      }
    }
    const std::vector<Item> children = objects.items(objects.find(attributes, "_modules"));
    for (const auto& [key, child] : std::views::reverse(children)) {
      const std::string name = objects.text(key);
      objects.memory().spend(prefix.size());
      modules.emplace_back(child, name == "_orig_mod" ? prefix : prefix + name + ".");
    }
  }
}

}  // namespace

// Breadth first, since a model is a variable, or an attribute of a trainer or of its strategy. The lists of the garbage
// collector would give every one, but take a second to search.
std::vector<Address> find_ddp_wrappers(Interpreter& python, const std::vector<const PythonFrames*>& stacks) {
  constexpr int kDeepestPath = 5;
  constexpr std::size_t kMaxVisited = 20'000;
  constexpr std::size_t kLargestHolder = 400;  // anything longer is data
  Objects& objects = python.objects();
  std::deque<std::pair<Address, int>> queue;
  std::unordered_set<Address> seen;
  const auto visit = [&](Address object, int depth) {
    if (seen.size() < kMaxVisited && seen.insert(object).second) queue.emplace_back(object, depth);
  };
  for (const PythonFrames* frames : stacks) {
    for (const PythonFrame& frame : *frames) {
      for (const Item& local : python.locals_of(frame)) visit(local.value, 0);
      for (const Item& global :
           frame.code->kind == trace::FrameKind::user ? python.globals_of(frame) : std::vector<Item>())
        visit(global.value, 0);
    }
  }
  std::vector<Address> wrappers;
  for (; !queue.empty(); queue.pop_front()) {
    const auto [object, depth] = queue.front();
    if (objects.is_a(object, kWrapperClass)) {
      if (objects.attribute(object, "reducer") != 0) wrappers.push_back(object);
      continue;
    }
    if (depth == kDeepestPath || is_dead_end(objects, object)) continue;
    const bool is_small = objects.memory().read<std::uint64_t>(object + inspect::kListLength) <= kLargestHolder;
    for (const Item& item : objects.is_dict(object) && is_small ? objects.items(object) : objects.attributes(object))
      visit(item.value, depth + 1);
    for (const Address element : is_small ? objects.elements(object) : std::vector<Address>())
      visit(element, depth + 1);
  }
  return wrappers;
}

DdpModel read_ddp_model(Objects& objects, NativeObjects& native, Address wrapper) {
  Memory& memory = native.memory();
  const TorchLayout& layout = native.layout();
  const Address reducer = objects.bound_object(objects.attribute(wrapper, "reducer"));
  const auto child_of = [&](Address module, std::string_view name) {
    return objects.find(objects.items(objects.attribute(module, "_modules")), name);
  };
  const Address module = child_of(wrapper, "module");
  const Address uncompiled = child_of(module, "_orig_mod");
  const std::vector<Address> tensors = native.words_of_vector(reducer + layout.reducer_parameters);
  DdpModel model{.wrapper = wrapper,
                 .group = memory.pointer(reducer + layout.reducer_group),
                 .name = objects.type_name(uncompiled != 0 ? uncompiled : module),
                 .parameters = std::vector<std::string>(tensors.size()),
                 .launched_buckets = memory.read<std::uint64_t>(reducer + layout.reducer_next_bucket),
                 .forwards = memory.read<std::uint32_t>(reducer + layout.reducer_forwards),
                 .backwards = memory.read<std::uint32_t>(reducer + layout.reducer_backwards),
                 .expects_gradients = memory.flag(reducer + layout.reducer_expects_hooks),
                 .has_gradients = memory.flag(reducer + layout.reducer_has_gradient),
                 .has_begun_reduction = memory.flag(reducer + layout.reducer_requires_finalize),
                 .finds_unused_parameters = memory.flag(reducer + layout.reducer_finds_unused),
                 .has_static_graph = memory.flag(reducer + layout.reducer_static_graph)};
  expect(!tensors.empty() && native.is_a(tensors.front(), "TensorImpl") && native.is_a(model.group, "ProcessGroup"));
  name_parameters(objects, module, tensors, model.parameters);

  const auto is_a_parameter = [&](std::uint64_t index) { return index < tensors.size(); };
  std::size_t in_buckets = 0;
  for (const Address bucket : native.in_vector(reducer + layout.reducer_buckets, layout.bucket_bytes)) {
    DdpBucket& added = model.buckets.emplace_back(DdpBucket{native.words_of_vector(bucket + layout.bucket_parameters)});
    for (const std::uint64_t length : native.words_of_vector(bucket + layout.bucket_lengths)) added.elements += length;
    expect(std::ranges::all_of(added.parameters, is_a_parameter));
    in_buckets += added.parameters.size();
  }
  for (const Address element : native.in_hash_table(reducer + layout.reducer_ready))
    model.ready.push_back(memory.read<std::uint64_t>(element));
  expect(in_buckets == tensors.size() && model.launched_buckets <= model.buckets.size() &&
         std::ranges::all_of(model.ready, is_a_parameter));
  return model;
}

}  // namespace whyhang::attach
