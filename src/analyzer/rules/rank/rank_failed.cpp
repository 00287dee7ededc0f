#include <fmt/format.h>

#include <algorithm>
#include <functional>
#include <map>

#include "analyzer/describe/findings.h"
#include "analyzer/describe/phrases.h"
#include "analyzer/flow/site_order.h"
#include "analyzer/match/deaths.h"
#include "analyzer/rules/rule.h"

namespace whyhang {
namespace {

using FindException = std::function<const Exception*(const Participant&)>;

bool is_abort(const Exception& exception) { return exception.type == "MPI_Abort"; }

// `afterwards` says what became of the exception.
Finding explain_exception(const Root& root, const Blame& blame, const FindException& find,
                          std::string_view afterwards) {
  Finding finding{.code = Code::rank_failed, .culprit_ranks = ranks_of(blame.culprits)};
  std::map<std::string, Ranks> raisers;
  for (const Participant& participant : blame.culprits) {
    const Exception* exception = find(participant);
    if (exception == nullptr) continue;
    const std::string deed = fmt::format("{} {}", is_abort(*exception) ? "called" : "raised", exception->type);
    raisers[fmt::format("{}{}", deed, exception->site == nullptr ? "" : " at " + name_site(*exception->site))].insert(
        participant.rank());
    add_culprit_at(finding, participant, exception->site, deed);
    if (participant.call != nullptr)
      add_location(finding, Role::origin, participant.site(), *participant.process, participant.rank(),
                   "then called " + name_call(participant));
  }
  std::vector<std::string> raised;
  raised.reserve(raisers.size());
  for (const auto& [what, ranks] : raisers) raised.push_back(fmt::format("{} {}", name_ranks(ranks), what));
  finding.summary = fmt::format("{}{}", list_some(raised), afterwards);
  add_all_waiting(finding, root);
  judge_by(finding, root);
  return finding;
}

Outcome explain_end(const Root& root) {
  const auto fatal = [](const Participant& participant) { return fatal_exception_of(*participant.process); };
  const auto has_raised = [&](const Participant& participant) { return fatal(participant) != nullptr; };
  const auto has_exited = [](const Participant& participant) { return participant.process->life == Life::exited; };
  if (!std::ranges::all_of(root.absent, has_raised) && !std::ranges::all_of(root.absent, has_exited))
    return Declined{"the ranks that ended neither raised nor exited by themselves"};
  Finding finding = make_finding(Code::rank_failed, root, {.culprits = root.absent});
  if (std::ranges::all_of(root.absent, has_raised)) {
    finding = explain_exception(root, {.culprits = root.absent}, fatal, "");
  } else {
    finding.summary = describe_life(finding.culprit_ranks, *root.absent.front().process);
  }
  if (!finding.waiting_ranks.empty())
    finding.details.emplace_back("the other ranks' waits and errors follow from that");
  const Participant& first = root.absent.front();
  finding.help = fmt::format(
      "{} the output of {} on {}",
      has_raised(first) && !is_abort(*fatal(first)) ? "fix that error; its traceback is in" : "read the end of",
      name_ranks({first.rank()}), first.process->host);
  return finding;
}

// The exception is on its way out, and what it has to pass does not return.
Outcome explain_blocked_handler(const Root& root) {
  const auto handled = [](const Participant& participant) {
    const Stack* stack = stack_of(participant);
    return stack != nullptr && stack->handling ? &*stack->handling : nullptr;
  };
  if (std::ranges::count(root.absent, nullptr, handled) != 0)
    return Declined{"an absent rank is not handling an exception"};
  Finding finding = explain_exception(root, {.culprits = root.absent}, handled, "");
  const Stack& stack = *stack_of(root.absent.front());
  finding.details = {
      fmt::format("no traceback shows, because its `finally` or `except` block is {}", describe_activity(stack)),
      describe_waiters(root.callers)};
  for (const Participant& participant : root.absent)
    add_location(finding, Role::origin, stack_of(participant)->site, *participant.process, participant.rank(),
                 "is here");
  add_stacks(finding, root.absent, *root.job);
  finding.help = "fix that error, and put a timeout on whatever that block waits for";
  return finding;
}

// One that the rank has raised in its training loop more often than any of the others have.
const Exception* exception_in_steps(const Participant& participant, const StepFault& fault) {
  const auto own = std::ranges::find(fault.elsewhere, participant.process,
                                     [](const Stepping& rank) { return rank.participant->process; });
  if (own == fault.elsewhere.end()) return nullptr;
  const std::vector<Forward>& forwards = own->replica->forwards;
  const auto order_of = [&](std::uint32_t step) {
    const auto found = std::ranges::find(forwards, step, &Forward::step);
    return found == forwards.end() ? std::nullopt : std::optional(found->order);
  };
  const std::uint32_t step = fault.kind == StepFaultKind::uneven ? 0 : own->unreduced.first_step;
  const std::uint64_t from = order_of(step).value_or(0);
  const std::uint64_t until = fault.kind == StepFaultKind::uneven ? ~0ULL : order_of(step + 1).value_or(~0ULL);
  for (const Exception& exception : participant.process->exceptions) {
    const auto has_it_as_often = [&](const Participant& other) {
      return std::ranges::any_of(other.process->exceptions, [&](const Exception& theirs) {
        return theirs.site == exception.site && theirs.raises >= exception.raises;
      });
    };
    const bool is_in_those_steps = exception.latest_order >= from && exception.first_order < until;
    if (exception.raises > 0 && is_in_those_steps && std::ranges::none_of(fault.blame.others, has_it_as_often))
      return &exception;
  }
  return nullptr;
}

// The culprits were in a branch of their own before they raised, so the exception is not why they parted.
bool is_raised_in_branch(const Blame& blame) {
  const Participant& culprit = blame.culprits.front();
  const std::vector<Site> around_exception =
      SiteOrder().find_conditions(exception_before(culprit)->site, blame.others.front().site());
  return std::ranges::any_of(find_conditions(blame), [&](const Condition& condition) {
    return std::ranges::any_of(around_exception, [&](const Site& site) {
      return site.file == condition.site.file && site.line == condition.site.line;
    });
  });
}

}  // namespace

Outcome rank_failed(const Root& root, const std::optional<StepFault>& fault) {
  if (root.kind == RootKind::death) return explain_end(root);
  const bool has_left = root.is_absence_for_good();
  if (root.kind == RootKind::absence && !has_left) return explain_blocked_handler(root);
  if (root.kind != RootKind::mismatch && root.kind != RootKind::cycle && !has_left)
    return Declined{"no exception can lead to this kind of root"};
  Participants everyone = root.callers;
  if (has_left) {
    everyone.insert(everyone.end(), root.absent.begin(), root.absent.end());
    add_ranks_with_the_same_calls(everyone);
  }
  if (std::ranges::all_of(everyone,
                          [](const Participant& participant) { return participant.process->exceptions.empty(); }))
    return Declined{"no rank has raised an exception"};

  const auto accounts_for = [](const Blame& blame, const FindException& find) {
    const auto has_one = [&](const Participant& participant) { return find(participant) != nullptr; };
    return !blame.is_tie && std::ranges::all_of(blame.culprits, has_one) && std::ranges::none_of(blame.others, has_one);
  };
  const Blame odd = pick_odd_ranks(split_by_call(everyone, root.kind), 0);
  if (accounts_for(odd, exception_around)) {
    Finding finding = explain_exception(root, odd, exception_around, "");
    finding.details.push_back(
        fmt::format("no traceback shows, because its `finally` or `except` block called {}, which the others do not",
                    name_call(odd.culprits.front())));
    finding.help =
        "fix that error, and make no collective call in a `finally` or `except` block: the other ranks never get there";
    return finding;
  }

  const FindException swallowed = !fault ? FindException(exception_before) : [&](const Participant& participant) {
    return exception_in_steps(participant, *fault);
  };
  const Blame& blame = fault ? fault->blame : odd;
  if (!accounts_for(blame, swallowed) || (!fault && is_raised_in_branch(blame)))
    return Declined{"no exception sets the odd ranks apart from the others"};
  Finding finding = explain_exception(root, blame, swallowed, ", and the program caught it and went on");
  finding.details.push_back(fmt::format("that left it out of step with {}", name_ranks(ranks_of(blame.others))));
  finding.help = "let that exception end the job, or all_reduce a flag so that every rank skips the same work";
  return finding;
}

Explanation explanation_of_rank_failed() {
  return {Code::rank_failed,
          "Ranks",
          "A rank raised an exception or exited with an error",
          "This is the first failure, which the peers' errors and timeouts tend to bury. It includes an exception "
          "that the rank caught, if that made it skip calls that its peers made, or make others in a handler.",
          "python",
          "try:\n"
          "    model(x).sum().backward()\n"
          "except torch.OutOfMemoryError:  # on one rank\n"
          "    continue",
          {"Fix the error. It is in the output of the rank that is named.",
           "Let the exception end the job, or all_reduce a flag so that every rank skips the same work.",
           "Make no collective call in an except or finally block: the other ranks never get there."}};
}

}  // namespace whyhang
