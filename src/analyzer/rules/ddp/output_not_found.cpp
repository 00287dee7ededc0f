#include <fmt/format.h>

#include "analyzer/describe/ddp_findings.h"
#include "analyzer/describe/framework_terms.h"
#include "analyzer/describe/phrases.h"
#include "analyzer/rules/rule.h"

namespace whyhang {

void output_not_found(const DdpFault& fault, Findings& findings) {
  const Model culprits = select(fault, [](const Replica& replica) { return !outputs_lost_to_ddp(replica).empty(); });
  if (culprits.empty()) return;
  const Replica& first = *culprits.front();
  Finding finding = make_ddp_finding(Code::output_not_found, fault, culprits);
  std::vector<std::string> types;
  IndexSet indices;
  for (const Replica* replica : culprits) {
    for (const Output* output : outputs_lost_to_ddp(*replica)) {
      add_once(types, std::string(output->hidden_in));
      add_once(finding.outputs, std::string(output->path));
      for (const std::uint32_t index : output->parameters) {
        if (replica->static_graph || replica->parameters[index].mark == trace::Mark::presumed_unused)
          indices.insert(index);
      }
    }
    add_forward(finding, *replica, replica->round.forward_site, "returns the " + types.front());
  }
  finding.parameters = names_of(first, indices);
  finding.summary =
      fmt::format("{} cannot see the tensors in the {} that forward returned on {} at step {}", terms_of(first).wrapper,
                  list_some(types), name_replicas(culprits, fault.model), fault.step);
  finding.details.push_back(fmt::format("it holds {}", list_some(finding.outputs)));
  if (first.static_graph) {
    finding.details.emplace_back("static_graph=True starts its first reduction from the outputs that it finds");
    finding.help = "return the tensors in a tuple, list or dict, or drop static_graph=True";
  } else if (first.source.framework == trace::Framework::paddle) {
    finding.details.push_back(fmt::format("so it marked {} as unused, and raised when a gradient came: {}",
                                          count_of(indices.size(), "parameter"), list_some(finding.parameters)));
    finding.help = "return the tensors in a tuple, list or dict";
  } else {
    finding.details.push_back(
        fmt::format("so find_unused_parameters=True marked {} as unused, and DDP raised when a gradient came: {}",
                    count_of(indices.size(), "parameter"), list_some(finding.parameters)));
    finding.help = "return the tensors in a tuple, list, dict or dataclass, or " + advise_against_finding_unused(first);
  }
  conclude(finding, fault, culprits);
  findings.push_back(std::move(finding));
}

Explanation explanation_of_output_not_found() {
  return {Code::output_not_found,
          "DDP",
          "DDP cannot see the tensors in what forward returned",
          "With find_unused_parameters or static_graph, DDP searches the result of forward for tensors. It does "
          "not look into objects of your own classes, so it takes the parameters behind them for unused, and fails "
          "when their gradients come after all.",
          "python",
          "class Result:\n"
          "    def __init__(self, logits):\n"
          "        self.logits = logits\n"
          "\n"
          "\n"
          "def forward(self, x):  # in DDP(model, find_unused_parameters=True)\n"
          "    return Result(self.head(x))",
          {"Return the tensors in a tuple, list or dict. A dataclass also works with find_unused_parameters.",
           "Drop find_unused_parameters=True or static_graph=True if every parameter is always used."}};
}

}  // namespace whyhang
