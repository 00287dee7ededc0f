#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <span>

#include "analyzer/describe/findings.h"
#include "analyzer/describe/phrases.h"
#include "analyzer/rules/rule.h"

namespace whyhang {
namespace {

struct Wrapper {
  const Process* process;
  const Wrapping* wrapping;
};
using Wrappers = std::vector<Wrapper>;

template <typename Field>
std::vector<Wrappers> split_by(const Wrappers& wrappers, Field field) {
  return split_into_sides(wrappers, [&](const Wrapper& left, const Wrapper& right) {
    return std::ranges::equal(left.wrapping->parameters, right.wrapping->parameters, {}, field, field);
  });
}

std::string name_side(const Wrappers& side) {
  Ranks ranks;
  for (const Wrapper& wrapper : side) ranks.insert(wrapper.process->rank);
  return name_ranks(ranks);
}

std::map<std::string_view, std::string_view> shapes_by_name(const Wrappers& side) {
  std::map<std::string_view, std::string_view> shapes;
  for (const Shape& parameter : side.front().wrapping->parameters) shapes[parameter.name] = parameter.shape;
  return shapes;
}

// By name, and by position only if the names show no difference.
void describe_differences(Finding& finding, const Wrappers& odd, const Wrappers& usual) {
  constexpr std::size_t kMaxDifferences = 2;
  const auto add = [&](std::string_view name, std::string text) {
    if (finding.parameters.size() < kMaxDifferences) finding.details.push_back(std::move(text));
    finding.parameters.emplace_back(name);
  };
  const auto theirs = shapes_by_name(usual);
  const auto own = shapes_by_name(odd);
  const std::vector<Shape>& odd_order = odd.front().wrapping->parameters;
  const std::vector<Shape>& usual_order = usual.front().wrapping->parameters;
  for (const auto& [name, shape] : odd_order) {
    if (!theirs.contains(name)) {
      add(name, fmt::format("{} is missing or frozen on {}", name, name_side(usual)));
    } else if (theirs.at(name) != shape) {
      add(name,
          fmt::format("{} is {} on {} and {} on {}", name, shape, name_side(odd), theirs.at(name), name_side(usual)));
    }
  }
  for (const auto& [name, shape] : usual_order) {
    if (!own.contains(name)) add(name, fmt::format("{} is missing or frozen on {}", name, name_side(odd)));
  }
  if (!finding.parameters.empty()) return;
  for (std::size_t index = 0; index < std::min(odd_order.size(), usual_order.size()); ++index) {
    if (odd_order[index].name == usual_order[index].name) continue;
    add(odd_order[index].name, fmt::format("parameter {} is {} on {} and {} on {}", index, odd_order[index].name,
                                           name_side(odd), usual_order[index].name, name_side(usual)));
  }
}

Finding make_model_finding(const Wrappers& all, const std::vector<Wrappers>& sides, std::string_view what) {
  const std::size_t unheard = std::max<std::size_t>(all.front().wrapping->replicas, all.size()) - all.size();
  const bool is_tie = sides[0].size() <= sides[1].size() + unheard;
  Finding finding{.code = Code::model_mismatch, .is_tie = is_tie};
  for (const Wrappers& side : std::span(sides).subspan(is_tie ? 0 : 1)) {
    for (const Wrapper& wrapper : side) finding.culprit_ranks.insert(wrapper.process->rank);
  }
  for (const Wrapper& wrapper : all) {
    if (finding.culprit_ranks.contains(wrapper.process->rank))
      add_culprit_at(finding, {wrapper.process}, wrapper.wrapping->site, "wraps the model");
  }
  describe_differences(finding, sides[1], sides[0]);
  const Ranks& ranks = finding.culprit_ranks;
  const std::string differ =
      is_tie ? "disagree on" : fmt::format("{} from {} in", agree(ranks, "differs", "differ"), name_side(sides[0]));
  finding.summary = fmt::format("{} {} {}: {}", name_ranks(ranks), differ, what, list_some(finding.parameters));
  if (is_tie) finding.details.emplace_back(kReasonForATie);
  return finding;
}

std::vector<const Root*> add_consequences(Finding& finding, const Wrappers& wrappers, const std::vector<Root>& roots) {
  std::map<const Process*, std::uint64_t> orders;
  for (const Wrapper& wrapper : wrappers) orders[wrapper.process] = wrapper.wrapping->order;
  const auto comes_after = [&](const Participant& participant) {
    return orders.contains(participant.process) &&
           (participant.call == nullptr || participant.call->order > orders[participant.process]);
  };
  std::vector<const Root*> consequences;
  for (const Root& root : roots) {
    if (std::ranges::none_of(root.callers, comes_after) && std::ranges::none_of(root.absent, comes_after)) continue;
    consequences.push_back(&root);
    for (const Participant& participant : root.callers) add_waiting(finding, participant);
  }
  return consequences;
}

}  // namespace

void model_mismatch(const Job& job, const std::vector<Root>& roots, std::set<const Root*>& explained,
                    Findings& findings) {
  std::map<std::uint64_t, Wrappers> models;
  for (const Process& process : job.processes) {
    for (const Wrapping& wrapping : process.wrappings) models[wrapping.identity].push_back({&process, &wrapping});
  }
  for (const auto& [identity, wrappers] : models) {
    // DDP itself waits for all of them.
    const auto is_running = [](const Wrapper& wrapper) { return wrapper.process->life == Life::running; };
    const bool is_early = wrappers.size() < wrappers.front().wrapping->replicas &&
                          std::ranges::all_of(wrappers, is_running) && std::ssize(job.processes) >= job.world_size;
    if (is_early) continue;
    if (const auto sides = split_by(wrappers, &Shape::shape); sides.size() > 1) {
      Finding finding = make_model_finding(wrappers, sides, "the model given to DDP");
      const bool went_on =
          std::ranges::all_of(wrappers, [](const Wrapper& wrapper) { return wrapper.process->ended_well(); });
      finding.verdict = went_on ? Verdict::hazard : Verdict::failed;
      finding.help =
          "build the same model on every rank, from values that all share, and freeze the same parameters on each";
      std::ranges::copy(add_consequences(finding, wrappers, roots), std::inserter(explained, explained.end()));
      findings.push_back(std::move(finding));
    } else if (const auto orders = split_by(wrappers, &Shape::name);
               orders.size() > 1 && shapes_by_name(orders[0]) == shapes_by_name(orders[1])) {
      Finding finding = make_model_finding(wrappers, orders, "the order of DDP's parameters");
      finding.severity = Severity::warning;
      finding.details.emplace_back("DDP pairs parameters by position, so it averages the gradients of different ones");
      finding.help =
          "register the modules in one order on every rank: the order of a set of strings differs between processes";
      findings.push_back(std::move(finding));
    }
  }
}

Explanation explanation_of_model_mismatch() {
  return {Code::model_mismatch,
          "DDP",
          "Ranks wrapped different models in DDP",
          "DDP needs the same parameters, with the same shapes and in the same order, on every rank. Otherwise it "
          "raises or hangs as it starts, or averages the gradients of unrelated parameters.",
          "python",
          "classes = len(set(local_labels))  # differs between ranks\n"
          "model = DDP(nn.Linear(128, classes))",
          {"Build the model from values that all ranks share, and freeze the same parameters on each.",
           "Register modules in one order. The order of a set of strings differs between processes."}};
}

}  // namespace whyhang
