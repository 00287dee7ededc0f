#include "analyzer/match/mesh.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "analyzer/model/words.h"

namespace whyhang {
namespace {

// A job may view its ranks through several meshes, and flatten dimensions. Those of the first mesh are the ones that
// meet only in the rank itself.
std::vector<std::string> choose_dimensions(const Process& process, std::size_t world_size) {
  std::vector<std::string> dimensions;
  Ranks peers;
  std::size_t covered = 1;
  for (const ProcessGroup& group : process.groups) {
    const std::vector<GlobalRank>& ranks = group.ranks();
    const auto is_peer = [&](GlobalRank rank) { return peers.contains(rank); };
    if (group.dimension.empty() || ranks.size() < 2 || ranks.size() == world_size ||
        covered * ranks.size() > world_size || std::ranges::any_of(ranks, is_peer))
      continue;
    dimensions.emplace_back(group.dimension);
    covered *= ranks.size();
    peers.insert(ranks.begin(), ranks.end());
    peers.erase(process.rank);
  }
  return covered == world_size ? dimensions : std::vector<std::string>{};
}

}  // namespace

Mesh find_mesh(const Job& job) {
  if (job.processes.empty() || job.world_size <= 0) return {};
  Mesh mesh{choose_dimensions(job.processes.front(), job.world_size), {}};
  if (mesh.dimensions.empty()) return {};
  for (const Process& process : job.processes) {
    std::vector<int> coordinates;
    for (const std::string& dimension : mesh.dimensions) {
      const auto group = std::ranges::find(process.groups, dimension, &ProcessGroup::dimension);
      if (group == process.groups.end()) break;
      coordinates.push_back(static_cast<int>(std::ranges::find(group->ranks(), process.rank) - group->ranks().begin()));
    }
    if (coordinates.size() == mesh.dimensions.size()) mesh.coordinates[process.rank] = std::move(coordinates);
  }
  return mesh;
}

std::string Mesh::name_coordinates(GlobalRank rank) const {
  const auto found = coordinates.find(rank);
  std::vector<std::string> parts;
  for (std::size_t axis = 0; found != coordinates.end() && axis < dimensions.size(); ++axis)
    parts.push_back(fmt::format("{} {}", dimensions[axis], found->second[axis]));
  return fmt::format("{}", fmt::join(parts, ", "));
}

std::string Mesh::name_slices(const Ranks& ranks, const Ranks& others) const {
  struct Slice {
    std::size_t among_ranks = 0;
    std::size_t among_others = 0;
    std::size_t size = 0;
  };
  std::vector<std::string> best;
  for (std::size_t axis = 0; axis < dimensions.size(); ++axis) {
    std::map<int, Slice> slices;
    for (const auto& [rank, place] : coordinates) {
      Slice& slice = slices[place[axis]];
      slice = {slice.among_ranks + ranks.count(rank), slice.among_others + others.count(rank), slice.size + 1};
    }
    std::vector<std::string> parts;
    std::size_t named = 0;
    for (const auto& [index, slice] : slices) {
      if (slice.among_ranks == 0 || slice.among_ranks + slice.among_others < slice.size) continue;
      parts.push_back(
          fmt::format("{} of {} {}", slice.among_others == 0 ? "all" : "the rest", dimensions[axis], index));
      named += slice.among_ranks;
    }
    if (named == ranks.size() && (best.empty() || parts.size() < best.size())) best = std::move(parts);
  }
  return best.empty() ? "" : list_some(best);
}

}  // namespace whyhang
