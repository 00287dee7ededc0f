#include <fmt/format.h>

#include <algorithm>

#include "analyzer/describe/ddp_findings.h"
#include "analyzer/describe/framework_terms.h"
#include "analyzer/describe/phrases.h"
#include "analyzer/rules/rule.h"

namespace whyhang {
namespace {

constexpr std::string_view kUseIt = "use that output in the loss on every rank (a zero weight will do)";

// Nobody can .detach() an output in a forward that came with a library.
bool has_foreign_forward(const Replica& replica) {
  return replica.source.framework != trace::Framework::unknown && replica.source.forward == nullptr;
}

std::string advise_freezing(const Replica& replica, const IndexSet& indices) {
  return fmt::format("{} {} {}", terms_of(replica).freezing, list_some(modules_of(replica, indices)),
                     before_wrapping(replica));
}

std::string advise_on_output(const Replica& replica, bool always_and_everywhere) {
  const std::string other = or_find_unused(replica);
  if (has_foreign_forward(replica) && always_and_everywhere) {
    return fmt::format("use that output in the loss, or {}{}",
                       advise_freezing(replica, lacking_behind_outputs(replica)), other);
  }
  if (!other.empty() || has_foreign_forward(replica)) return fmt::format("{}{}", kUseIt, other);
  const bool searches = replica.find_unused_parameters && !replica.static_graph;
  if (searches) return fmt::format("{}, or return it with .detach() in the steps that leave it out", kUseIt);
  return fmt::format("{}; if it is never meant to train, .detach() it and {} those parameters {}", kUseIt,
                     terms_of(replica).freezing, before_wrapping(replica));
}

// It takes every replica to say that a parameter never trains, since any one's gradient reaches all.
bool never_trains(const Model& model, std::uint32_t index) {
  return std::ranges::all_of(model, [&](const Replica* replica) {
    return index < replica->parameters.size() &&
           (replica->parameters[index].starved || !replica->parameters[index].ever_hooked);
  });
}

}  // namespace

void output_not_in_loss(const DdpFault& fault, Findings& findings) {
  const Model culprits = select(fault, [](const Replica& replica) { return !costly_outputs(replica).empty(); });
  if (culprits.empty()) return;
  const Replica& first = *culprits.front();
  Finding finding = make_ddp_finding(Code::output_not_in_loss, fault, culprits);
  IndexSet indices;
  bool all_alike = true;
  for (const Replica* replica : culprits) {
    for (const Output* output : costly_outputs(*replica)) add_once(finding.outputs, std::string(output->path));
    all_alike = all_alike && lacking_behind_outputs(*replica) == lacking_behind_outputs(first);
    indices.merge(lacking_behind_outputs(*replica));
    add_forward(finding, *replica, replica->round.forward_site, "returns the output");
  }
  finding.parameters = names_of(first, indices);
  finding.summary =
      fmt::format("{} {}left {}{} out of the loss at step {}", name_replicas(culprits, fault.model),
                  all_alike ? "" : "each ", all_alike ? "" : "some of ", list_some(finding.outputs), fault.step);
  finding.details.push_back(fmt::format("so {} got no gradient there: {}", count_of(indices.size(), "parameter"),
                                        list_some(finding.parameters)));
  conclude(finding, fault, culprits);

  const std::string_view container = costly_outputs(first).front()->sealed_in;
  if (first.find_unused_parameters && first.source.framework == trace::Framework::paddle) {
    finding.details.emplace_back("find_unused_parameters=True covers only the parameters that no output leads to");
  } else if (first.find_unused_parameters && !first.static_graph && !container.empty()) {
    finding.details.push_back(fmt::format(
        "find_unused_parameters=True covers a left-out output in a tuple, list or dict, but not in a {}", container));
  }
  finding.help =
      advise_on_output(first, all_alike && culprits.size() == fault.model.size() && first.finished_rounds == 0);
  findings.push_back(std::move(finding));
}

void output_never_trained(const Model& model, Findings& findings) {
  const Replica& first = *model.front();
  if (model.size() < first.replicas) return;
  Finding finding{.code = Code::output_not_in_loss, .severity = Severity::warning};
  Model culprits;
  IndexSet indices;
  for (const Replica* replica : model) {
    for (const Review& review : replica->reviews) {
      for (const Output& output : review.outputs) {
        IndexSet starved(output.parameters.begin(), output.parameters.end());
        std::erase_if(starved, [&](std::uint32_t index) {
          return !replica->parameters[index].starved || !never_trains(model, index);
        });
        if (output.use != trace::OutputUse::left_out || starved.empty()) continue;
        indices.merge(starved);
        add_once(finding.outputs, std::string(output.path));
        if (culprits.empty() || culprits.back() != replica) culprits.push_back(replica);
        finding.step = std::min(finding.step.value_or(review.step), review.step);
        add_forward(finding, *replica, review.forward_site, "returns the output");
        add_backward(finding, *replica, review.backward_site, "the loss without it");
      }
    }
  }
  if (culprits.empty()) return;

  finding.culprit_ranks = ranks_of(culprits);
  finding.parameters = names_of(first, indices);
  finding.summary = fmt::format("{} left {} out of the loss in every step", name_replicas(culprits, model),
                                list_some(finding.outputs));
  finding.details = {fmt::format("so {} never trained in {}: {}", count_of(indices.size(), "parameter"),
                                 count_of(first.steps, "step"), list_some(finding.parameters)),
                     fmt::format("{}=True makes that legal, so DDP says nothing",
                                 first.static_graph ? "static_graph" : "find_unused_parameters")};
  finding.help = "add that output to the loss; if it is not meant to train, " +
                 (has_foreign_forward(first) ? advise_freezing(first, indices) : "return it with .detach()");
  findings.push_back(std::move(finding));
}

Explanation explanation_of_output_not_in_loss() {
  return {Code::output_not_in_loss,
          "DDP",
          "Forward returned an output that the loss did not use",
          "Backward never reaches the parameters that hang off that output alone, so their bucket is not reduced. "
          "The finding names the output by its path in what forward returned, and those parameters. It is a "
          "warning where the job runs on and they never train.",
          "python",
          "out = model(x)\n"
          "loss = depth_loss(out[\"depth\"])\n"
          "if batch.has_normals:  # False on one rank\n"
          "    loss = loss + normal_loss(out[\"normals\"])\n"
          "loss.backward()",
          {"Use the output in the loss on every rank. A zero weight will do: loss + 0 * out[\"normals\"].sum().",
           "Pass find_unused_parameters=True, if it is off and the finding suggests it.",
           "If the output is not meant to train, return it with .detach(), and freeze the parameters that only it "
           "uses before wrapping the model."}};
}

}  // namespace whyhang
