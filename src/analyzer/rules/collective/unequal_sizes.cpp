#include <fmt/format.h>

#include "analyzer/describe/findings.h"
#include "analyzer/describe/phrases.h"
#include "analyzer/match/transfers.h"
#include "analyzer/rules/rule.h"

namespace whyhang {
namespace {

// NCCL makes sends and receives of an uneven all_to_all, and only the Python function shows that.
bool is_in_all_to_all(const Call& call) {
  return call.channel == nullptr || call.function == "all_to_all" || call.function == "all_to_all_single";
}

std::string_view advise_on_sizes(const Root& root) {
  const Call& send = *root.callers.front().call;
  const Call& receive = *root.callers.back().call;
  if (is_in_all_to_all(send) && is_graph_cut(send, receive)) return kAdviceOnCutGraph;
  if (is_in_all_to_all(send) && send.site != receive.site)
    return "make the same calls in the same order on every rank: these two come from different lines";
  if (is_in_all_to_all(send) && send.in_backward && receive.in_backward)
    return "run the backward of each micro-batch in the same order on every rank, since it repeats this all_to_all";
  if (root.sizes[0].type != root.sizes[1].type) return "give the receive buffer the type and the size of what is sent";
  return is_in_all_to_all(send)
             ? "each rank's output splits must be its peers' input splits: exchange them after their last change"
             : "give the receive buffer the size of what is sent, or send the size first; check that no earlier "
               "transfer was left out";
}

// One end is at fault if it disagrees with more of its peers than the other does, and with most in an all_to_all.
Participants find_odd_ranks(const Root& root) {
  const Participants of_sender = find_disagreeing_peers(root.callers.front());
  const Participants of_receiver = find_disagreeing_peers(root.callers.back());
  const auto& [fewer, more] =
      std::minmax(of_sender, of_receiver,
                  [](const Participants& left, const Participants& right) { return left.size() < right.size(); });
  if (root.callers.front().is_in_a_transfer()) return fewer.size() == 1 && more.size() > 1 ? fewer : root.callers;
  const bool is_clear = !fewer.empty() && fewer.size() < more.size() &&
                        2 * std::ssize(more) > root.callers.front().member->communicator->size;
  return is_clear ? fewer : root.callers;
}

}  // namespace

Outcome unequal_sizes(const Root& root) {
  if (root.kind != RootKind::unequal_sizes) return Declined{"no send differs in size from its receive"};
  const Participant& sender = root.callers.front();
  const Participant& receiver = root.callers.back();
  const bool is_all_to_all = is_in_all_to_all(*sender.call);
  const Participants odd = find_odd_ranks(root);
  Finding finding{.code = Code::collective_mismatch, .culprit_ranks = ranks_of(odd)};
  const bool is_singled_out = finding.culprit_ranks != ranks_of(root.callers);
  finding.is_tie = !is_singled_out && finding.culprit_ranks.size() > 1;
  const std::string from = name_ranks({sender.rank()});
  const std::string to = name_ranks({receiver.rank()});
  const std::string sent = spell_tensor(root.sizes[0]);
  const std::string received = spell_tensor(root.sizes[1]);
  finding.summary = fmt::format("{} sends {} to {}, which expects {}{}", from, sent, to, received,
                                is_all_to_all ? ", in an all_to_all" : "");
  for (const auto& [end, label] : {std::pair(&sender, fmt::format("sends {} to {}", sent, to)),
                                   std::pair(&receiver, fmt::format("expects {} from {}", received, from))}) {
    if (finding.culprit_ranks.contains(end->rank())) add_culprit_at(finding, *end, end->site(), label);
  }
  add_all_waiting(finding, root);
  judge_by(finding, root);
  if (is_singled_out) {
    finding.details.push_back(
        fmt::format("the sizes of {} also differ from those of other ranks, which agree with each other",
                    name_ranks(finding.culprit_ranks)));
  }
  const auto is_on_its_way = [&](const Member* member) {
    return member->process->life == Life::running && (sender.is_in_a_transfer() || member->issued() <= root.index);
  };
  finding.may_sharpen = finding.is_tie && sender.member->communicator->size > 2 &&
                        std::ranges::any_of(sender.member->communicator->members, is_on_its_way);
  const Communicator& communicator = *sender.member->communicator;
  finding.details.push_back(fmt::format(
      "this is {} {} {} {} ({})", sender.is_in_a_transfer() ? "transfer" : "collective", root.index,
      sender.is_in_a_transfer() ? "between them in" : "of", communicator.name, name_of(communicator.backend)));
  if (finding.verdict == Verdict::hazard)
    finding.details.push_back(fmt::format("the calls completed, so {} went on with other data than was sent", to));
  finding.help = advise_on_sizes(root);
  return finding;
}

// A pair that history still holds has been reported, or allowed.
void lost_unequal_sizes(const Job& job, Findings& findings) {
  for (const Communicator& communicator : job.communicators) {
    const Participants ends = find_lost_unequal_sizes(communicator);
    if (ends.empty() || !find_unequal_transfers(communicator, {}).empty() ||
        find_unequal_splits(communicator, ~std::uint64_t{0}, {}))
      continue;
    Finding& finding = findings.emplace_back(
        Finding{.code = Code::collective_mismatch, .culprit_ranks = ranks_of(ends), .is_tie = true});
    finding.summary = fmt::format("{} sent other sizes than were expected, in {}", name_ranks(finding.culprit_ranks),
                                  communicator.name);
    finding.details.emplace_back("the unequal pair is older than the calls that are known");
    for (const Participant& end : ends) {
      if (end.call != nullptr) add_culprit_at(finding, end, end.site(), "its latest such call: " + name_call(end));
    }
    finding.help = kAdviceOnLostHistory;
    return;
  }
}

}  // namespace whyhang
