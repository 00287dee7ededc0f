#include "analyzer/describe/ddp_findings.h"

#include <fmt/format.h>

#include <algorithm>

#include "analyzer/describe/findings.h"
#include "analyzer/describe/framework_terms.h"
#include "analyzer/describe/phrases.h"
#include "trace/frame_origin.h"

namespace whyhang {
namespace {

IndexSet lacking(const Replica& replica) {
  IndexSet indices;
  if (replica.round.marked_twice || !outputs_lost_to_ddp(replica).empty()) return indices;
  for (std::uint32_t index = 0; index < replica.parameters.size(); ++index) {
    // The first step under static_graph marks nothing, so there the hook is the only sign.
    const Parameter& parameter = replica.parameters[index];
    const bool counted = parameter.hooked && replica.static_graph && replica.finished_rounds == 0;
    if (!parameter.ready && !counted) indices.insert(index);
  }
  return indices;
}

std::string describe_buckets(const Replica& replica) {
  const auto& buckets = replica.buckets();
  const std::size_t first = replica.round.launched_buckets;
  if (first >= buckets.size()) return {};
  const std::size_t later = buckets.size() - first - 1;
  return fmt::format(
      "{} bucket {} ({} of {} ready) was never reduced{}", terms_of(replica).wrapper, first,
      replica.ready_in(buckets[first]), buckets[first].size(),
      later == 0 ? "" : fmt::format(", nor {} after it", later == 1 ? "the one" : fmt::format("the {}", later)));
}

const Participant* call_at_root(const DdpFault& fault, const Replica& replica) {
  for (const Root* root : fault.consequences) {
    const auto found = std::ranges::find(root->callers, replica.process, &Participant::process);
    if (found != root->callers.end() && found->site() != nullptr) return &*found;
  }
  return nullptr;
}

bool is_users_site(const Site* site) { return site != nullptr && trace::may_be_users(site->file); }

// One line, such as trainer.fit(), both wraps the model and runs the loop. A spawned rank has not even that.
bool is_in_frameworks_loop(const Replica& replica, const Site* site) {
  return replica.source.loss != nullptr && (site == replica.site || !is_users_site(site));
}

// --allow may name this line.
void add_start_of_loop(Finding& finding, const Replica& replica, const Site* site) {
  if (is_users_site(site)) add_origin(finding, replica, site, "runs the loop");
}

void add_waiting_in(Finding& finding, const Participant& participant, const Model& model) {
  const auto replica = std::ranges::find(model, participant.process, &Replica::process);
  const bool is_reducing =
      replica != model.end() && participant.call != nullptr && participant.call->replica == *replica;
  if (!is_reducing || is_users_site(participant.site()) || (*replica)->source.loss == nullptr) {
    add_waiting(finding, participant);
    return;
  }
  Call in_users_code = *participant.call;
  in_users_code.site = (*replica)->source.loss;
  add_waiting(finding, {participant.process, participant.member, &in_users_code, participant.wait});
}

}  // namespace

std::vector<const Output*> outputs_lost_to_ddp(const Replica& replica) {
  const Round& round = replica.round;
  const bool never_started = replica.static_graph && replica.finished_rounds == 0;
  // The search does not get through a re-entrant checkpoint from any output.
  const bool presumed_unused = !replica.static_graph && round.marked_twice &&
                               round.second_mark != trace::Mark::nested_gradient &&
                               replica.parameters[*round.marked_twice].mark == trace::Mark::presumed_unused;
  std::vector<const Output*> hidden;
  bool explains = never_started;
  for (const Review& review : replica.reviews) {
    for (const Output& output : review.outputs) {
      if (output.hidden_in.empty() || output.use != trace::OutputUse::unknown) continue;
      hidden.push_back(&output);
      explains = explains || (presumed_unused && std::ranges::count(output.parameters, *round.marked_twice) != 0);
    }
  }
  return explains ? hidden : std::vector<const Output*>{};
}

std::vector<const Output*> costly_outputs(const Replica& replica) {
  const IndexSet missing = lacking(replica);
  std::vector<const Output*> outputs;
  for (const Output& output : replica.round.outputs) {
    const bool costs =
        std::ranges::any_of(output.parameters, [&](std::uint32_t index) { return missing.contains(index); });
    if (output.use == trace::OutputUse::left_out && costs) outputs.push_back(&output);
  }
  return outputs;
}

IndexSet lacking_behind_outputs(const Replica& replica) {
  IndexSet indices;
  for (const Output* output : costly_outputs(replica))
    indices.insert(output->parameters.begin(), output->parameters.end());
  std::erase_if(indices, [&](std::uint32_t index) { return replica.parameters[index].ready; });
  return indices;
}

IndexSet lacking_otherwise(const Replica& replica) {
  IndexSet indices = lacking(replica);
  for (const std::uint32_t index : lacking_behind_outputs(replica)) indices.erase(index);
  return indices;
}

std::string how_to_find_unused(const Replica& replica) {
  const auto misleads_search = [](const Parameter& parameter) {
    return parameter.bypasses_outputs || parameter.returned || parameter.replaced;
  };
  const auto stays_awaited = [](const Output* output) {
    return output->hidden_in.empty() && !output->sealed_in.empty();
  };
  if (replica.round.restricted_inputs || std::ranges::any_of(replica.parameters, misleads_search) ||
      std::ranges::any_of(costly_outputs(replica), stays_awaited)) {
    return {};
  }
  const std::string_view option = terms_of(replica.source.framework).find_unused;
  if (std::ranges::none_of(replica.parameters, &Parameter::had_nested_gradient)) return std::string(option);
  return fmt::format("use_reentrant=False to checkpoint() and {}{}", option,
                     replica.source.framework <= trace::Framework::none ? " to DDP" : "");
}

std::string or_find_unused(const Replica& replica) {
  const std::string how = replica.find_unused_parameters || replica.static_graph ? "" : how_to_find_unused(replica);
  return how.empty() ? "" : ", or pass " + how;
}

std::string before_wrapping(const Replica& replica) {
  return fmt::format("before {}", terms_of(replica.source.framework).wrapping);
}

std::string advise_against_finding_unused(const Replica& replica) {
  return fmt::format("{} if every parameter is always used", terms_of(replica.source.framework).stop_finding_unused);
}

std::string advise_on_static_graph(const Replica& replica) {
  const std::string how = how_to_find_unused(replica);
  return "static_graph=True needs the same graph in every step: use the same parameters equally often in each" +
         (how.empty() ? "" : ", or drop it and pass " + how);
}

Model select(const DdpFault& fault, const std::function<bool(const Replica&)>& applies) {
  Model chosen;
  std::ranges::copy_if(fault.faulty, std::back_inserter(chosen),
                       [&](const Replica* replica) { return applies(*replica); });
  return chosen;
}

Ranks ranks_of(const Model& replicas) {
  Ranks ranks;
  for (const Replica* replica : replicas) ranks.insert(replica->process->rank);
  return ranks;
}

std::string name_replicas(const Model& some, const Model& all) {
  const bool everyone = some.size() > 1 && some.size() == std::max<std::size_t>(all.size(), all.front()->replicas);
  if (!everyone) return name_ranks(ranks_of(some));
  return some.size() == 2 ? "both ranks" : fmt::format("all {} ranks", some.size());
}

std::vector<std::string> names_of(const Replica& replica, const IndexSet& indices) {
  std::vector<std::string> names;
  for (const std::uint32_t index : indices) {
    if (index < replica.parameters.size()) names.push_back(replica.parameters[index].name);
  }
  return names;
}

std::vector<std::string> modules_of(const Replica& replica, const IndexSet& indices) {
  std::set<std::string_view> partly_outside;
  for (std::uint32_t index = 0; index < replica.parameters.size(); ++index) {
    if (indices.contains(index)) continue;
    const std::string_view name = replica.parameters[index].name;
    for (auto dot = name.find('.'); dot != std::string_view::npos; dot = name.find('.', dot + 1))
      partly_outside.insert(name.substr(0, dot));
  }
  std::vector<std::string> modules;
  for (const std::uint32_t index : indices) {
    const std::string& name = replica.parameters[index].name;
    std::size_t end = name.find('.');
    for (unsigned depth = 0; end != std::string::npos; ++depth, end = name.find('.', end + 1)) {
      const bool holds_ignored = depth < replica.parameters[index].mixed_depth;
      if (!holds_ignored && !partly_outside.contains(std::string_view(name).substr(0, end))) break;
    }
    if (modules.empty() || modules.back() != name.substr(0, end)) modules.push_back(name.substr(0, end));
  }
  return modules;
}

void add_once(std::vector<std::string>& list, const std::string& item) {
  if (std::ranges::find(list, item) == list.end()) list.push_back(item);
}

void add_origin(Finding& finding, const Replica& replica, const Site* site, const std::string& label) {
  if (site == nullptr || (replica.source.loss != nullptr && !is_users_site(site))) return;
  add_location(finding, Role::origin, site, *replica.process, replica.process->rank, label);
}

void add_forward(Finding& finding, const Replica& replica, const Site* site, const std::string& label) {
  if (!is_in_frameworks_loop(replica, site)) {
    add_origin(finding, replica, site, label);
  } else if (replica.source.forward != replica.source.loss) {
    add_origin(finding, replica, replica.source.forward, label);
  }
}

void add_backward(Finding& finding, const Replica& replica, const Site* site, const std::string& label) {
  const bool is_frameworks = is_in_frameworks_loop(replica, site);
  add_origin(finding, replica, is_frameworks ? replica.source.loss : site, label);
  if (is_frameworks) add_start_of_loop(finding, replica, site);
}

void add_definition(Finding& finding, const Replica& replica, std::string_view module) {
  const Definition* nearest = nullptr;
  for (const Definition& definition : replica.source.definitions) {  // from the outermost
    const std::size_t length = definition.name.size();
    if (module.starts_with(definition.name) && (module.size() == length || module[length] == '.'))
      nearest = &definition;
  }
  if (nearest != nullptr) add_origin(finding, replica, nearest->site, fmt::format("creates {}", module));
}

Finding make_ddp_finding(Code code, const DdpFault& fault, const Model& culprits) {
  Finding finding{.code = code, .culprit_ranks = ranks_of(culprits), .step = fault.step};
  for (const Replica* replica : culprits) {
    const bool is_frameworks = is_in_frameworks_loop(*replica, replica->round.backward_site);
    const Site* backward = is_frameworks ? replica->source.loss : replica->round.backward_site;
    const std::string label = fmt::format("the {} of step {}", is_frameworks ? "loss" : "backward", fault.step);
    const Participant* participant = call_at_root(fault, *replica);
    if (participant != nullptr && !is_in_frameworks_loop(*replica, participant->site())) {
      add_culprit(finding, *participant);
      add_origin(finding, *replica, backward, label);
    } else {
      add_location(finding, Role::culprit, backward, *replica->process, replica->process->rank, label);
      if (participant != nullptr)
        add_origin(finding, *replica, participant->site(), "then called " + name_call(*participant));
      if (is_frameworks) add_start_of_loop(finding, *replica, replica->round.backward_site);
    }
  }
  return finding;
}

void conclude(Finding& finding, const DdpFault& fault, const Model& culprits) {
  const Replica& first = *culprits.front();
  const std::string buckets = first.round.marked_twice ? "" : describe_buckets(first);
  const bool refused = std::ranges::any_of(culprits, [](const Replica* replica) { return replica->round.abandoned; });
  const bool ended =
      std::ranges::all_of(fault.model, [](const Replica* replica) { return replica->process->ended_well(); });
  const bool has_gone =
      ended || (fault.consequences.empty() &&
                std::ranges::any_of(culprits, [](const Replica* replica) { return replica->process->ended_well(); }));
  if (!buckets.empty()) {
    finding.details.push_back("and " + buckets +
                              (refused ? fmt::format(", so {} refused the next forward", terms_of(first).wrapper)
                               : has_gone && first.replicas > 1 ? ", so the replicas ended with different gradients"
                                                                : ""));
  }

  const Ranks all_faulty = ranks_of(fault.faulty);
  for (const Root* root : fault.consequences) {
    for (const Participants* participants : {&root->callers, &root->bystanders}) {
      for (const Participant& participant : *participants) {
        if (!all_faulty.contains(participant.rank())) add_waiting_in(finding, participant, fault.model);
      }
    }
  }
  if (!fault.consequences.empty()) judge_by(finding, *fault.consequences.front());
  if (refused || first.round.marked_twice) {
    finding.verdict = ended ? Verdict::hazard : Verdict::failed;
    finding.basis = Basis::recorded_fault;
  } else if (first.process->has_ended() && finding.basis != Basis::proven_deadlock) {
    if (fault.consequences.empty() && !first.process->ended_well()) finding.verdict = Verdict::failed;
    finding.basis = Basis::recorded_fault;
  }

  if (!fault.undecided.empty()) {
    finding.details.push_back(
        fmt::format("{} had not finished that backward, and may have the same fault", name_ranks(fault.undecided)));
  }
  const auto is_on_its_way = [&](const Replica* replica) {
    const GlobalRank rank = replica->process->rank;
    return replica->process->life == Life::running && !all_faulty.contains(rank) &&
           !finding.waiting_ranks.contains(rank);
  };
  finding.may_sharpen = finding.may_sharpen || std::ranges::any_of(fault.model, is_on_its_way);
}

}  // namespace whyhang
