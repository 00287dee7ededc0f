#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "analyzer/describe/ddp_findings.h"
#include "analyzer/describe/framework_terms.h"
#include "analyzer/describe/phrases.h"
#include "analyzer/rules/rule.h"

namespace whyhang {
namespace {

constexpr std::size_t kMaxVariants = 3;

enum class Reason : std::uint8_t { replaced, frozen, too_few_gradients, not_called, dropped, unknown };

Reason reason_for(const Parameter& parameter) {
  if (parameter.replaced) return Reason::replaced;
  if (parameter.frozen) return Reason::frozen;
  if (parameter.hooked) return Reason::too_few_gradients;  // only static_graph waits for more than one
  if (parameter.use_in_forward == Use::unknown) return Reason::unknown;
  return parameter.use_in_forward == Use::used ? Reason::dropped : Reason::not_called;
}

IndexSet with_reason(const Replica& replica, IndexSet indices, Reason reason) {
  std::erase_if(indices, [&](std::uint32_t index) { return reason_for(replica.parameters[index]) != reason; });
  return indices;
}

// For the replicas that lack exactly these parameters. `where` is empty if they are all the culprits.
void explain(Finding& finding, const Model& replicas, const IndexSet& indices, const std::string& where) {
  const Replica& first = *replicas.front();
  const std::string forward(first.source.forward == nullptr ? "forward" : first.source.forward->function);
  const auto add = [&](Reason reason, std::string_view before, std::string_view after, std::string_view label) {
    const IndexSet chosen = with_reason(first, indices, reason);
    if (chosen.empty()) return;
    const std::vector<std::string> modules = modules_of(first, chosen);
    finding.details.push_back(fmt::format("{}{}{}{}", where, before, list_some(modules), after));
    for (const Replica* replica : replicas) {
      if (reason == Reason::replaced || reason == Reason::frozen) {
        add_origin(finding, *replica, replica->site, std::string(label));
      } else if (const Site* use = replica->parameters[*chosen.begin()].use_site) {
        add_origin(finding, *replica, use, fmt::format("{} {}", label, modules.front()));
      } else {
        add_definition(finding, *replica, modules.front());
      }
    }
  };
  const std::string after_wrapping = fmt::format(" after {} had wrapped the model", terms_of(first).wrapper);
  add(Reason::replaced, "the job replaced or removed ", after_wrapping, "wraps the model");
  add(Reason::frozen, "the job froze ", after_wrapping, "wraps the model");
  add(Reason::too_few_gradients, "static_graph=True waited for as many gradients of ", " as the first step had",
      "calls");
  add(Reason::not_called, forward + " never called ", " in that step, or only under no_grad", "other steps call");
  add(Reason::dropped, forward + " called ",
      first.round.restricted_inputs ? ", but backward(inputs=...) left it out"
                                    : ", but the result was dropped or detached before the loss",
      "calls");
  if (!where.empty()) add(Reason::unknown, "no gradient reached ", "", "calls");
}

std::string advise(const Replica& replica, bool always_and_everywhere) {
  const IndexSet indices = lacking_otherwise(replica);
  const std::string_view or_again =
      replica.source.framework <= trace::Framework::none ? ", or wrap it again afterwards" : "";
  if (!with_reason(replica, indices, Reason::replaced).empty()) {
    return fmt::format("replace them {}{}: {} does not reduce the new parameters", before_wrapping(replica), or_again,
                       terms_of(replica).wrapper);
  }
  if (!with_reason(replica, indices, Reason::frozen).empty()) {
    return fmt::format("freeze them {}{}{}", before_wrapping(replica), or_again, or_find_unused(replica));
  }
  if (replica.static_graph) return advise_on_static_graph(replica);
  if (replica.round.restricted_inputs && !with_reason(replica, indices, Reason::dropped).empty()) {
    return "give backward(inputs=...) all of this model's parameters, or wrap the parts in DDP one by one";
  }
  if (!always_and_everywhere)
    return "use them in every rank's loss in every step (a zero weight will do)" + or_find_unused(replica);
  const bool were_used = std::ranges::any_of(indices, [&](auto index) { return replica.parameters[index].ever_used; });
  return fmt::format("{} {} them {}{}",
                     were_used ? "use their result in the loss, or" : "if no step needs them, delete them or",
                     terms_of(replica).freezing, before_wrapping(replica), or_find_unused(replica));
}

}  // namespace

void unused_parameter(const DdpFault& fault, Findings& findings) {
  const Model culprits = select(fault, [](const Replica& replica) { return !lacking_otherwise(replica).empty(); });
  if (culprits.empty()) return;
  std::map<IndexSet, Model> variants;
  IndexSet all;
  for (const Replica* replica : culprits) {
    IndexSet indices = lacking_otherwise(*replica);
    all.insert(indices.begin(), indices.end());
    variants[std::move(indices)].push_back(replica);
  }

  const Replica& first = *culprits.front();
  const bool everywhere = culprits.size() == fault.model.size();
  Finding finding = make_ddp_finding(Code::unused_parameter, fault, culprits);
  finding.parameters = names_of(first, all);
  finding.summary =
      fmt::format("{} got no gradient on {}{} at step {}: {}", count_of(all.size(), "parameter"),
                  name_replicas(culprits, fault.model), everywhere || !fault.undecided.empty() ? "" : " alone",
                  fault.step, list_some(finding.parameters));
  std::size_t shown = 0;
  for (const auto& [indices, replicas] : variants) {
    if (shown++ < kMaxVariants)
      explain(finding, replicas, indices, variants.size() == 1 ? "" : "on " + name_ranks(ranks_of(replicas)) + " ");
  }
  finding.help = advise(first, everywhere && variants.size() == 1 && first.finished_rounds == 0);
  conclude(finding, fault, culprits);
  findings.push_back(std::move(finding));
}

void parameter_never_used(const Model& model, Findings& findings) {
  const Replica& first = *model.front();
  if (model.size() < first.replicas) return;
  IndexSet indices;
  for (std::uint32_t index = 0; index < first.parameters.size(); ++index) {
    const auto never_used_by = [&](const Replica* replica) {
      return replica->finished_rounds > 0 && index < replica->parameters.size() &&
             !replica->parameters[index].ever_hooked && !replica->parameters[index].starved;  // that is an output's
    };
    if (std::ranges::all_of(model, never_used_by)) indices.insert(index);
  }
  if (indices.empty() || (!first.static_graph && !first.find_unused_parameters)) return;

  Finding finding{.code = Code::unused_parameter,
                  .severity = Severity::note,
                  .culprit_ranks = ranks_of(model),
                  .parameters = names_of(first, indices),
                  .verdict = Verdict::healthy};
  const bool were_called = std::ranges::any_of(indices, [&](auto index) { return first.parameters[index].ever_used; });
  finding.summary =
      fmt::format("no rank used {}{} in {}: {}", were_called ? "the result of " : "",
                  count_of(indices.size(), "parameter"), count_of(first.steps, "step"), list_some(finding.parameters));
  finding.details.push_back(fmt::format("{}=True makes that legal, and they do not train",
                                        first.static_graph ? "static_graph" : "find_unused_parameters"));
  finding.help = fmt::format("if that is meant, {} them {}, which saves reducing them", terms_of(first).freezing,
                             before_wrapping(first));
  const std::string module = modules_of(first, indices).front();
  for (const Replica* replica : model) {
    add_definition(finding, *replica, module);
    add_origin(finding, *replica, replica->site, "wraps the model");
  }
  findings.push_back(std::move(finding));
}

Explanation explanation_of_unused_parameter() {
  return {Code::unused_parameter,
          "DDP",
          "Parameters got no gradient, so DDP never reduced their bucket",
          "DDP reduces a bucket only when every parameter in it has a gradient. A rank whose backward misses one never "
          "starts that all_reduce, so its peers wait, or its next forward raises. The finding names the parameters, "
          "and says whether forward never called their module, its result was dropped, or they were frozen or replaced "
          "after wrapping. It is only a note where find_unused_parameters or static_graph makes it legal.",
          "python",
          "def forward(self, x, has_labels):\n"
          "    x = self.body(x)\n"
          "    if has_labels:  # False on one rank\n"
          "        x = x + self.head(x)\n"
          "    return x",
          {"Run the module on every rank in every step, and multiply its result by zero where it does not count.",
           "Pass find_unused_parameters=True to DDP, which costs a walk of the graph in each step.",
           "If the parameters should never train, call requires_grad_(False) on them before wrapping the model."}};
}

}  // namespace whyhang
