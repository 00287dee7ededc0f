#include "analyzer/barrier/findings.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "analyzer/barrier/parties.h"

namespace whyhang::barrier {
namespace {

constexpr std::size_t kMaxArguments = 6;
constexpr std::string_view kUnsettled = "it is neither confirmed nor cleared: ";
constexpr std::string_view kUnconfirmed = "this is not confirmed: ";

std::string advice_for(const Fault& fault, const Kernel& kernel) {
  const Sync& sync = kernel.syncs[fault.sync];
  const bool is_cuda = kernel.language == Language::cuda;
  const auto sets_up = [&](const Event& event) { return kernel.syncs[event.sync].kind == Sync::Kind::mbarrier_init; };
  if (fault.race && (sets_up(fault.race->first) || sets_up(fault.race->second)))
    return "put a barrier between mbarrier.init and the first use, and make it a cluster barrier if other blocks "
           "arrive";
  if (fault.race && (fault.is_held_back || fault.kind == Fault::Kind::too_few))
    return "let no warp come to the barrier again before its last round is over: count every warp that uses it, or "
           "give each buffer a barrier of its own";
  switch (fault.kind) {
    case Fault::Kind::endless_wait: return advice_for_endless_wait(fault, sync);
    case Fault::Kind::exit:
      return "keep those that have no work in the kernel: guard their work with a flag, and let all reach the " +
             std::string(sync.name);
    case Fault::Kind::too_few: return "make the barrier's count the number of threads that reach it, on every trip";
    case Fault::Kind::outside_mask:
      return "pass a mask with every calling lane in it, such as one from __ballot_sync before the branch";
    case Fault::Kind::skipped_by_block:
      return "let every block reach the grid sync equally often: loop to the largest count, and guard the work";
    default: break;
  }
  if (sync.scope != Scope::warp)
    return "move the " + std::string(sync.name) +
           " out of the branch, or loop to the largest trip count and guard the work";
  return fmt::format("let every lane make the call, the idle ones with a neutral value{}",
                     is_cuda ? ", or pass a mask of those that do" : "");
}

// "with batch = 13, in group (0,1,0); the first to miss it is work-item (0,5,0)"
std::string describe_circumstances(const Counterexample& counterexample, const Wording& words) {
  std::vector<std::string> named;
  for (const ArgumentValue& argument : counterexample.arguments) {
    if (named.size() == kMaxArguments) break;
    named.push_back(
        fmt::format("{} = {}, ", argument.name.empty() ? "arg " + argument.position : argument.name, argument.value));
  }
  const Fault& fault = counterexample.fault;
  const std::string with = named.empty() ? "" : fmt::format("with {}", fmt::join(named, ""));
  if (fault.kind == Fault::Kind::skipped_by_block) {
    return fmt::format("{}the first {} to miss it is ({})", with, words.block(), fmt::join(fault.block, ","));
  }
  std::string where = fmt::format("{}in {} ({})", with, words.block(), fmt::join(fault.block, ","));
  if (fault.is_short_of_arrivals()) return where;
  return fmt::format("{}; the first {} is {} ({})", where,
                     fault.kind == Fault::Kind::outside_mask ? "of them" : "to miss it", words.thread(),
                     fmt::join(position_in(counterexample.block, fault.first_absent), ","));
}

// In a form that can be pasted into `whyhang barriers`.
std::string describe_launch(const Counterexample& counterexample) {
  std::string text =
      fmt::format("{}: --grid {} --block {}", counterexample.searched ? "a search found this launch" : "the launch",
                  fmt::join(counterexample.grid, ","), fmt::join(counterexample.block, ","));
  if (volume_of(counterexample.cluster) > 1)
    text += fmt::format(" --cluster {}", fmt::join(counterexample.cluster, ","));
  for (const ArgumentValue& argument : counterexample.arguments)
    text += fmt::format(" --arg {}={}", argument.position, argument.value);
  return text;
}

std::string describe_event(Wording& words, const Kernel& kernel, const Counterexample& counterexample) {
  const Fault& fault = counterexample.fault;
  if (fault.kind == Fault::Kind::endless_wait) {
    if (fault.branch) words.locate(kernel.blocks[*fault.branch].place, Role::culprit, "their ways part");
    return describe_endless_wait(words, kernel, counterexample);
  }
  const Sync& sync = kernel.syncs[fault.sync];
  const bool leave = fault.kind == Fault::Kind::exit;
  const bool is_outside = fault.kind == Fault::Kind::outside_mask;
  const std::string parting =
      fault.branch ? words.locate(kernel.blocks[*fault.branch].place, Role::culprit,
                                  words.threads(fault.absent, leave ? "leave" : "turn") + (leave ? "" : " away"))
                   : "";
  const std::string there = fmt::format(
      "the {}{}", sync.name,
      words.locate(sync.place, Role::waiting,
                   is_outside ? words.threads(fault.absent, "call") : words.threads(fault.arrived, "wait")));
  const std::string waiting = fmt::format("{} wait{} at {}", fault.arrived, fault.arrived == 1 ? "s" : "", there);
  if (leave) return fmt::format("{}{} while {}", words.threads(fault.absent, "leave"), parting, waiting);
  if (is_outside) return fmt::format("{} {} from outside its mask", words.threads(fault.absent, "call"), there);
  if (fault.kind == Fault::Kind::too_few)
    return fmt::format("{} counts {} threads, and only {} arrive", there, fault.arrived + fault.absent, fault.arrived);
  if (fault.kind == Fault::Kind::skipped_by_block) {
    return fmt::format("{}{}, in whole {}s, while {}", words.threads(fault.absent, "leave"), parting, words.block(),
                       waiting);
  }
  std::string other = "elsewhere";
  if (fault.elsewhere) {
    const Sync& second = kernel.syncs[*fault.elsewhere];
    other = fmt::format("to the {}{}", second.name, words.locate(second.place, Role::waiting, "the others wait"));
  }
  return fmt::format("{} at {} while {} go{} on {}", words.threads(fault.arrived, "wait"), there,
                     sync.scope == Scope::warp ? fmt::format("{} of their {}", fault.absent, words.warp())
                                               : std::to_string(fault.absent),
                     fault.absent == 1 ? "es" : "", other);
}

std::string_view name_of_scope(Scope scope, Language language) {
  if (scope == Scope::warp) return language == Language::cuda ? "warp" : "subgroup";
  return scope == Scope::grid ? "grid" : scope == Scope::cluster ? "cluster" : "block";
}

}  // namespace

Finding describe_counterexample(const Subject& subject, const Kernel& kernel, const Counterexample& counterexample,
                                Target target) {
  const Fault& fault = counterexample.fault;
  const Sync& sync = kernel.syncs[fault.sync];
  Wording words(subject, kernel);
  Finding& finding = words.finding;
  finding.code = fault.kind == Fault::Kind::exit ? Code::exit_before_barrier : Code::barrier_divergence;
  finding.severity = counterexample.effect.severity;
  finding.summary = fmt::format("in {}, {}{}", short_name(subject.name),
                                fault.rests_on_guess ? "for some data "
                                : fault.race         ? "in some orders of its warps "
                                                     : "",
                                describe_event(words, kernel, counterexample));
  finding.details = describe_parties(words, kernel, counterexample);
  finding.details.insert(finding.details.end(), {describe_circumstances(counterexample, words),
                                                 describe_launch(counterexample), counterexample.effect.explanation});
  if (counterexample.is_downgraded)
    finding.details.emplace_back(
        "your program may never make this launch; to be sure, give a real one with --grid, --block and --arg");
  finding.help = advice_for(fault, kernel);
  finding.kernel->grid = counterexample.grid;
  finding.kernel->block = counterexample.block;
  finding.verdict = finding.severity == Severity::note ? Verdict::healthy : Verdict::hazard;
  if (fault.rests_on_guess) {
    finding.details.push_back(std::string(kUnconfirmed) +
                              "it depends on values that were not given, and your data may rule it out");
    finding.help = fmt::format("give the {}data, as in --arg 2=i32:3,0, to confirm or clear this; or {}",
                               volume_of(counterexample.cluster) > 0 ? "--cluster and the " : "", finding.help);
    finding.basis = Basis::stall;
    return words.finish();
  }
  for (const std::string& assumption : counterexample.assumptions) finding.details.push_back("assumed: " + assumption);
  finding.witness = {fault.block,
                     fault.arrived,
                     fault.absent,
                     std::string(name_of_scope(sync.scope, kernel.language)),
                     std::string(name_of(target)),
                     counterexample.effect.hangs,
                     counterexample.searched,
                     counterexample.assumptions,
                     fault.race ? fault.order : std::vector<std::uint32_t>()};
  return words.finish();
}

Finding describe_doubt(const Subject& subject, const Slice& slice, const Doubt& doubt) {
  const Kernel& kernel = slice.kernel;
  const Sync& sync = kernel.syncs[doubt.sync];
  Wording words(subject, kernel);
  if (doubt.reason == kSpinsOnUnknownMemory) {
    Finding& note = words.finding = describe_skip(
        subject.name,
        Unsupported(std::string(doubt.reason), "give what the memory holds at the launch, as in --arg 1=u32:0"));
    note.summary = fmt::format("in {}, the spin loop{} was not checked, though the barriers were",
                               short_name(subject.name), words.locate(sync.place, Role::waiting, "threads wait here"));
    return words.finish();
  }
  const std::vector<bool> decides = slice.control.deciders_of({slice.block_of_sync[doubt.sync]});
  for (BlockId id = 0; id < decides.size(); ++id) {
    if (!decides[id] || slice.branch_scopes[id] <= sync.scope) continue;
    words.locate(kernel.blocks[id].place, Role::culprit, "may differ between them");
    break;
  }
  Finding& finding = words.finding;
  finding.code = Code::barrier_divergence;
  finding.severity = Severity::note;
  finding.verdict = Verdict::healthy;
  finding.basis = Basis::stall;
  finding.summary = fmt::format(
      "in {}, some {}s might {} the {}{}", short_name(subject.name), words.thread(),
      sync.is_per_thread() ? "wait for ever at" : "miss", sync.name,
      words.locate(sync.place, Role::waiting, sync.is_per_thread() ? "they wait here" : "all must reach this"));
  finding.details = {fmt::format("{}{}", kUnsettled, doubt.reason)};
  if (doubt.race) {
    const Sync& other = kernel.syncs[doubt.race->first.sync];
    finding.details.push_back(fmt::format("nothing makes it come after another warp's turn at the {}{}", other.name,
                                          words.locate(other.place, Role::waiting, "this may come later")));
  }
  finding.help =
      "check it alone with --kernel, which searches longer, or give a small launch with --grid, --block and --arg";
  return words.finish();
}

std::string_view reason_to_doubt(const Finding& finding) {
  for (const std::string_view detail : finding.details) {
    for (const std::string_view opening : {kUnsettled, kUnconfirmed}) {
      if (detail.starts_with(opening)) return detail.substr(opening.size(), detail.find(',') - opening.size());
    }
  }
  return {};
}

std::string summarise_skips(const Finding& first, std::size_t kernels) {
  return fmt::format("the {} of {} kernels were not checked",
                     first.details.front() == kSpinsOnUnknownMemory ? "spin loops" : "barriers", kernels);
}

Finding describe_skip(const std::string& kernel_name, const Unsupported& reason) {
  return {.code = Code::kernel_not_analysed,
          .severity = Severity::note,
          .summary = fmt::format("the barriers of {} were not checked", short_name(kernel_name)),
          .details = {reason.what()},
          .help = reason.remedy,
          .kernel = KernelLaunch{.name = kernel_name},
          .verdict = Verdict::healthy};
}

}  // namespace whyhang::barrier
