#include "analyzer/diagnose/apply_rules.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <stdexcept>

#include "analyzer/describe/findings.h"
#include "analyzer/match/job_roles.h"
#include "analyzer/match/roots.h"

namespace whyhang {
namespace {

struct Rule {
  std::string_view name;
  std::variant<CauseRule*, RootRule*, StepRule*, DdpFaultRule*, StandstillRule*, ModelRule*, CalmJobRule*, KernelRule*>
      function;

  bool is_for_steps() const { return std::holds_alternative<StepRule*>(function); }
};

#define WHYHANG_RULE_ROW(Kind, name) Rule{#name, name},
constexpr std::array kRules{WHYHANG_RULES(WHYHANG_RULE_ROW)};

template <typename... Arguments>
void write(const RuleLog& log, fmt::format_string<Arguments...> format, Arguments&&... arguments) {
  if (log) log(fmt::format(format, std::forward<Arguments>(arguments)...));
}

void write_root(const RuleLog& log, const Root& root) {
  if (!log) return;
  const auto list = [](const Participants& some) { return some.empty() ? "none" : name_ranks(ranks_of(some)); };
  write(log, "root {}, {}; callers: {}; absent: {}; bystanders: {}", name_of(root.kind),
        root.is_certain() ? "proven" : "not proven", list(root.callers), list(root.absent), list(root.bystanders));
}

template <typename Kind, typename... Facts>
void apply_all(Findings& findings, const RuleLog& log, Facts&... facts) {
  for (const Rule& rule : kRules) {
    Kind* const* function = std::get_if<Kind*>(&rule.function);
    if (function == nullptr) continue;
    const Findings before = log ? findings : Findings{};
    (*function)(facts..., findings);
    if (!log) continue;
    const auto added = std::ranges::find_if(findings, [&](const Finding& finding) {
      return std::ranges::count(before, finding.summary, &Finding::summary) == 0;
    });
    write(log, "  {}: {}", rule.name,
          added != findings.end() ? fmt::format("gives {}", name_of(added->code)) : "finds nothing");
  }
}

std::optional<Finding> take(const Rule& rule, Outcome outcome, const RuleLog& log) {
  if (const auto* declined = std::get_if<Declined>(&outcome)) {
    write(log, "  {}: declines, since {}", rule.name, declined->reason);
    return std::nullopt;
  }
  write(log, "  {}: gives {}", rule.name, name_of(std::get<Finding>(outcome).code));
  return std::get<Finding>(std::move(outcome));
}

// A thread that listens in the background waits whenever the rest of its process does, whatever the reason. And one
// wrong size brings others, and transfers that never end.
std::set<const Root*> roots_to_report(const std::vector<Root>& roots, Seconds timeout) {
  std::set<const Root*> due;
  bool has_unequal_sizes = false;
  for (const Root& root : roots) {
    const bool may_follow = root.kind == RootKind::unequal_sizes || root.kind == RootKind::no_progress ||
                            root.kind == RootKind::reported_error;
    if (is_due(root, timeout) && !(has_unequal_sizes && may_follow)) due.insert(&root);
    has_unequal_sizes = has_unequal_sizes || root.kind == RootKind::unequal_sizes;
  }
  const auto is_in_background = [](const Root* root) {
    return !root->is_certain() && !root->callers.empty() &&
           std::ranges::all_of(root->callers, &Participant::is_in_background);
  };
  if (!std::ranges::all_of(due, is_in_background)) std::erase_if(due, is_in_background);
  return due;
}

// `repeat` gives up its ranks.
void add_waiting_ranks(Finding& finding, Finding& repeat) {
  finding.waiting_ranks.merge(repeat.waiting_ranks);
  const auto key_of = [](const Location& at) { return std::tie(at.file, at.line, at.role, at.label, at.callee); };
  for (Location& more : repeat.locations) {
    if (more.ranks.empty()) continue;
    const auto same = std::ranges::find(finding.locations, key_of(more), key_of);
    if (same == finding.locations.end()) {
      const auto shows_them = [&](const Location& shown) { return shown.ranks.contains(*more.ranks.begin()); };
      const bool has_room =
          std::ranges::count(finding.locations, Role::waiting, &Location::role) < std::ptrdiff_t{kMaxLocations};
      if (more.role == Role::waiting && has_room && std::ranges::none_of(finding.locations, shows_them))
        finding.locations.push_back(std::move(more));
      continue;
    }
    same->ranks.merge(more.ranks);
    if (same->host != more.host) same->host.clear();
    if (same->ranks.size() > 1) same->pid = 0;
  }
}

Finding explain_standstill(const Standstill& standstill, const RuleLog& log) {
  write(log, "no rank does any work");
  for (const Rule& rule : kRules) {
    StandstillRule* const* function = std::get_if<StandstillRule*>(&rule.function);
    if (function == nullptr) continue;
    if (std::optional<Finding> finding = take(rule, (*function)(standstill), log)) return std::move(*finding);
  }
  throw std::logic_error("no rule explains a standstill");
}

}  // namespace

Finding explain_root(const Root& root, const RuleLog& log) {
  WHYHANG_ASSERT(!root.callers.empty() || !root.absent.empty());
  WHYHANG_ASSERT(root.job != nullptr && (root.kind != RootKind::absence || !root.absent.empty()));
  const Root sample = without_summaries(root);
  const bool has_both_sides = !sample.callers.empty() && sample.is_absence_for_good() == root.is_absence_for_good();
  const std::optional<StepFault> suspected = has_both_sides ? find_step_fault(sample) : std::nullopt;
  const std::optional<StepFault> fault = suspected && suspected->is_certain ? suspected : std::nullopt;
  for (const Rule& rule : kRules) {
    RootRule* const* for_root = std::get_if<RootRule*>(&rule.function);
    StepRule* const* for_steps = std::get_if<StepRule*>(&rule.function);
    if (for_root == nullptr && for_steps == nullptr) continue;
    std::optional<Finding> finding =
        take(rule, for_root != nullptr ? (*for_root)(root) : (*for_steps)(root, fault), log);
    if (!finding) continue;
    const bool is_more_general = std::none_of(&rule, kRules.end(), std::mem_fn(&Rule::is_for_steps));
    if (suspected && !fault && is_more_general) mention_uneven_steps(*finding, *suspected);
    mention_signal(*finding, root);
    place_in_training(*finding, *root.job, {&root.callers, &root.absent, &root.bystanders});
    return std::move(*finding);
  }
  throw std::logic_error("no rule explains a root");
}

Findings apply_rules(const Job& job, std::span<const Job> jobs, const std::vector<Root>& roots, Seconds timeout,
                     const RuleLog& log, Diagnosis& diagnosis) {
  const std::vector<Model> models = find_models(job);
  write(log, "job; processes: {}; DDP models: {}; roots: {}", job.processes.size(), models.size(), roots.size());
  Findings about_ddp;
  std::set<const Root*> explained;
  std::set<const Replica*> failed_models;
  for (const DdpFault& fault : find_ddp_faults(models, roots, timeout)) {
    const std::size_t before = about_ddp.size();
    write(log, "a step that DDP could not finish");
    apply_all<DdpFaultRule>(about_ddp, log, fault);
    if (about_ddp.size() > before) explained.insert(fault.consequences.begin(), fault.consequences.end());
    failed_models.insert(fault.model.front());
  }

  // A proven root that no DDP fault explains came before them, or has nothing to do with them.
  Findings findings;
  write(log, "causes that are known without the roots");
  apply_all<CauseRule>(findings, log, job, roots, explained);
  const std::set<const Root*> due = roots_to_report(roots, timeout);
  for (const Root& root : roots) {
    write_root(log, root);
    if (explained.contains(&root) || !due.contains(&root)) {
      write(log, "  no rule is tried, since {}",
            explained.contains(&root) ? "it follows from a finding above"
            : is_due(root, timeout)   ? "it may follow from another root"
                                      : "it has not lasted long enough to be a stall");
      continue;
    }
    Finding finding = explain_root(root, log);
    // One dead link stalls many communicators, and one rank may be missed in several.
    const auto says_the_same = [&](const Finding& other) {
      return other.code == finding.code && other.culprit_ranks == finding.culprit_ranks;
    };
    if (const auto same = std::ranges::find_if(findings, says_the_same); same != findings.end())
      add_waiting_ranks(*same, finding);
    else
      findings.push_back(std::move(finding));
  }
  if (findings.empty() && about_ddp.empty() && role_of(job, jobs) == JobRole::main) {
    if (const auto standstill = find_standstill(job, jobs, timeout))
      findings.emplace_back(explain_standstill(*standstill, log)).rests_on_histories = true;
  }
  const bool is_calm = findings.empty() && about_ddp.empty();
  std::ranges::move(about_ddp, std::back_inserter(findings));

  Findings hazards;
  for (const Model& model : models) {
    if (failed_models.contains(model.front())) continue;
    write(log, "a model that DDP has always reduced");
    apply_all<ModelRule>(hazards, log, model);
  }
  if (is_calm) {
    write(log, "a job in which nothing else is wrong");
    apply_all<CalmJobRule>(hazards, log, job);
  }
  for (Finding& hazard : hazards) {
    if (std::ranges::count(findings, hazard.code, &Finding::code) == 0 || is_calm)
      findings.push_back(std::move(hazard));
  }
  write(log, "kernels");
  apply_all<KernelRule>(findings, log, job, roots, timeout, diagnosis);
  return findings;
}

}  // namespace whyhang
