#include "analyzer/barrier/findings.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <limits>

#include "analyzer/barrier/read/ptx_lexer.h"
#include "analyzer/source/source_lines.h"

namespace whyhang::barrier {
namespace {

constexpr std::size_t kLongestName = 80;
constexpr std::size_t kMaxCallers = 2;
constexpr std::size_t kMaxArguments = 6;
constexpr std::size_t kMaxSkippedNames = 3;

// Template arguments and parameters can run to kilobytes. The whole name is in the finding's `kernel`.
std::string short_name(std::string_view name) {
  if (name.starts_with("void ")) name.remove_prefix(5);
  std::string text;
  int depth = 0;
  for (const char c : name) {
    if (c == '>' || c == ')') depth = std::max(0, depth - 1);
    if (depth == 0) text += c;
    if ((c == '<' || c == '(') && depth++ == 0) text += "...";
  }
  if (text.ends_with("(...)") && text.size() > 5) text.resize(text.size() - 5);
  if (name.size() <= kLongestName / 2 && !name.ends_with(')')) return std::string(name);
  return text.size() <= kLongestName ? text : "..." + text.substr(text.size() - kLongestName);
}

bool is_toolkit_header(std::string_view file) {
  constexpr std::array<std::string_view, 14> kSigns{
      "/usr/include/", "/usr/local/cuda", "-linux/include/", "/include/crt/",    "/include/cuda",
      "/include/sm_",  "/include/cub/",   "/include/cccl/",  "/include/sycl/",   "/include/cooperative_groups",
      "/include/c++/", "/lib/clang/",     "/include/CL/",    "/triton/language/"};
  return std::ranges::any_of(kSigns, [&](std::string_view sign) { return file.find(sign) != std::string_view::npos; });
}

class Wording {
 public:
  Wording(const Subject& subject, const Kernel& kernel) : subject_(subject), kernel_(kernel) {
    finding.kernel = KernelLaunch{.name = subject.name};
  }

  bool is_ptx() const { return kernel_.language == Language::ptx; }
  std::string_view block() const { return is_ptx() ? "block" : "group"; }
  std::string_view thread() const { return is_ptx() ? "thread" : "work-item"; }
  std::string_view warp() const { return is_ptx() ? "warp" : "sub-group"; }

  // "1 thread waits", "640 work-items wait"
  std::string threads(std::uint32_t count, std::string_view verb) const {
    return fmt::format("{} {}{} {}{}", count, thread(), count == 1 ? "" : "s", verb, count == 1 ? "s" : "");
  }

  // Adds the innermost frame of the user's own code and its callers, and returns " at file:line", or nothing.
  std::string locate(PlaceId id, Role role, const std::string& label) {
    std::vector<const Place*> frames;
    for (PlaceId at = id; at != kNowhere; at = kernel_.places[at].caller) {
      if (!kernel_.places[at].file.empty()) frames.push_back(&kernel_.places[at]);
    }
    if (frames.empty()) return locate_in_text(kernel_.places[id], role, label);
    const auto is_toolkit = [](const Place* frame) { return is_toolkit_header(frame->file); };
    if (std::ranges::all_of(frames, is_toolkit))
      frames = {frames[std::min<std::size_t>(1, frames.size() - 1)]};
    else
      std::erase_if(frames, is_toolkit);
    for (std::size_t index = 0; index < std::min(frames.size(), kMaxCallers + 1); ++index) {
      finding.locations.push_back({.file = std::filesystem::path(frames[index]->file).lexically_normal(),
                                   .line = frames[index]->line,
                                   .role = index == 0 ? role : Role::caller,
                                   .label = index == 0 ? label : "called from here"});
    }
    return fmt::format(" at {}:{}", std::filesystem::path(frames[0]->file).filename().string(), frames[0]->line);
  }

  Finding finish() {
    if (!subject_.provenance.empty()) finding.details.push_back(subject_.provenance);
    if (lacks_lines_)
      finding.help += is_ptx() ? "; build with -lineinfo to see source lines" : "; build with -g to see source lines";
    quote_source(finding, std::numeric_limits<std::uint64_t>::max());
    return std::move(finding);
  }

  Finding finding;

 private:
  std::string locate_in_text(const Place& place, Role role, const std::string& label) {
    lacks_lines_ = true;
    if (place.text_offset == 0) return "";
    const std::uint32_t line = line_at(kernel_.text, place.text_offset);
    if (!subject_.ptx_file.empty())
      finding.locations.push_back({.file = subject_.ptx_file, .line = line, .role = role, .label = label});
    return fmt::format(" at PTX line {}", line);
  }

  const Subject& subject_;
  const Kernel& kernel_;
  bool lacks_lines_ = false;
};

std::string advice_for(const Fault& fault, const Sync& sync, bool is_ptx) {
  switch (fault.kind) {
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
                     is_ptx ? ", or pass a mask of those that do" : "");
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
  if (fault.kind == Fault::Kind::too_few) return where;
  return fmt::format("{}; the first {} is {} ({})", where,
                     fault.kind == Fault::Kind::outside_mask ? "of them" : "to miss it", words.thread(),
                     fmt::join(position_in(counterexample.block, fault.first_absent), ","));
}

// In a form that can be pasted into `whyhang barriers`.
std::string describe_launch(const Counterexample& counterexample) {
  std::string text =
      fmt::format("{}: --grid {} --block {}", counterexample.searched ? "a search found this launch" : "the launch",
                  fmt::join(counterexample.grid, ","), fmt::join(counterexample.block, ","));
  for (const ArgumentValue& argument : counterexample.arguments)
    text += fmt::format(" --arg {}={}", argument.position, argument.value);
  return text;
}

std::string describe_event(Wording& words, const Kernel& kernel, const Fault& fault) {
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
  if (scope == Scope::warp) return language == Language::ptx ? "warp" : "subgroup";
  return scope == Scope::grid ? "grid" : "block";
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
  finding.summary = fmt::format("in {}, {}{}", short_name(subject.name), fault.rests_on_guess ? "for some data " : "",
                                describe_event(words, kernel, fault));
  finding.details = {describe_circumstances(counterexample, words), describe_launch(counterexample),
                     counterexample.effect.explanation};
  if (counterexample.is_downgraded)
    finding.details.emplace_back(
        "your program may never make this launch; to be sure, give a real one with --grid, --block and --arg");
  finding.help = advice_for(fault, sync, words.is_ptx());
  finding.kernel->grid = counterexample.grid;
  finding.kernel->block = counterexample.block;
  finding.verdict = finding.severity == Severity::note ? Verdict::healthy : Verdict::hazard;
  if (fault.rests_on_guess) {
    finding.details.emplace_back(
        "this is not confirmed: it depends on values that were not given, and your data may rule it out");
    finding.help = "give the data, as in --arg 2=i32:3,0, to confirm or clear this; or " + finding.help;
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
                     counterexample.assumptions};
  return words.finish();
}

Finding describe_doubt(const Subject& subject, const Slice& slice, const Candidate& candidate,
                       std::string_view reason) {
  const Kernel& kernel = slice.kernel;
  const Sync& sync = kernel.syncs[candidate.sync];
  Wording words(subject, kernel);
  const std::vector<bool> decides = slice.control.deciders_of({candidate.block});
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
  finding.summary = fmt::format("in {}, some {}s might miss the {}{}", short_name(subject.name), words.thread(),
                                sync.name, words.locate(sync.place, Role::waiting, "all must reach this"));
  finding.details = {fmt::format("it is neither confirmed nor cleared: {}", reason)};
  finding.help =
      "check it alone with --kernel, which searches longer, or give a small launch with --grid, --block and --arg";
  return words.finish();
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

void fold_skips(std::vector<Finding>& findings) {
  const auto skips = std::ranges::stable_partition(
      findings, [](const Finding& finding) { return finding.code != Code::kernel_not_analysed; });
  std::map<std::vector<std::string>, std::vector<Finding>> by_reason;
  for (Finding& skip : skips) by_reason[skip.details].push_back(std::move(skip));
  findings.erase(skips.begin(), skips.end());
  for (auto& [reason, group] : by_reason) {
    std::vector<std::string> names;
    for (std::size_t index = 0; index < std::min(group.size(), kMaxSkippedNames); ++index)
      names.push_back(short_name(group[index].kernel->name));
    if (group.size() > 1) {
      group[0].summary = fmt::format("the barriers of {} kernels were not checked: {}{}", group.size(),
                                     fmt::join(names, ", "), group.size() > names.size() ? " and more" : "");
    }
    findings.push_back(std::move(group[0]));
  }
}

}  // namespace whyhang::barrier
