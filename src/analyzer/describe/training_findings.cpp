// Places the culprits of a finding in the job's own terms: the mesh, the step and the pipeline.
#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <ranges>

#include "analyzer/describe/findings.h"
#include "analyzer/describe/phrases.h"
#include "analyzer/match/mesh.h"

namespace whyhang {
namespace {

constexpr std::size_t kMaxRanksPlaced = 2;

struct Whereabouts {
  std::optional<std::uint32_t> step;
  trace::PipelinePlace place{};
};

// Over NCCL the host runs ahead, so a call says more than the process does.
Whereabouts whereabouts_of(const Participant& participant) {
  if (const Call* call = participant.call)
    return {call->has_step ? std::optional(call->step) : std::nullopt, call->place};
  const trace::TrainingEntry& training = participant.process->training;
  return {training.source == trace::StepSource::none ? std::nullopt : std::optional(training.step), training.place};
}

std::string describe_place(const Participant& participant, const Mesh& mesh) {
  const std::string who = name_ranks({participant.rank()});
  const std::string coordinates = mesh.name_coordinates(participant.rank());
  const auto [step, place] = whereabouts_of(participant);
  if (place.pass == trace::Pass::none)
    return coordinates.empty() ? "" : fmt::format("{} is at {} of the mesh", who, coordinates);
  return fmt::format("{}{} is in {} of step {}", who, coordinates.empty() ? "" : " (" + coordinates + ")",
                     name_place(place), step.value_or(0));
}

}  // namespace

void place_in_training(Finding& finding, const Job& job, std::initializer_list<const Participants*> involved) {
  std::map<GlobalRank, const Participant*> culprits;
  for (const Participants* participants : involved) {
    for (const Participant& participant : *participants) {
      if (finding.culprit_ranks.contains(participant.rank())) culprits.try_emplace(participant.rank(), &participant);
    }
  }
  if (culprits.empty()) return;
  const Participant& first = *culprits.begin()->second;
  const auto [step, place] = whereabouts_of(first);
  const bool is_in_a_pipeline = place.pass != trace::Pass::none;
  if (!finding.step && step && first.process->replicas.empty()) {
    finding.step = step;
    if (!is_in_a_pipeline) finding.details.push_back(fmt::format("this was at step {}", *step));
  }
  const Mesh mesh = find_mesh(job);
  // A pipeline's schedule is one line of the user's, so there the place is part of the answer.
  auto position =
      is_in_a_pipeline && !finding.is_tie && !finding.stacks.empty() ? finding.details.begin() : finding.details.end();
  for (const auto& [rank, participant] : culprits | std::views::take(kMaxRanksPlaced)) {
    if (std::string sentence = describe_place(*participant, mesh); !sentence.empty())
      position = std::next(finding.details.insert(position, std::move(sentence)));
  }
  const bool holds_up_all = finding.waiting_ranks.size() + finding.culprit_ranks.size() == mesh.coordinates.size();
  const std::string slices = holds_up_all ? "" : mesh.name_slices(finding.waiting_ranks, finding.culprit_ranks);
  if (!slices.empty() && finding.waiting_ranks.size() > 1)
    finding.details.insert(position, fmt::format("the ranks that wait are {}", slices));
}

}  // namespace whyhang
