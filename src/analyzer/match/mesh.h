// The coordinates of the ranks along the dimensions of a device mesh.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "analyzer/model/job.h"

namespace whyhang {

struct Mesh {
  std::vector<std::string> dimensions;  // none unless the job has at least two
  std::map<GlobalRank, std::vector<int>> coordinates;

  // "pp 1, dp_shard 0", or nothing.
  std::string name_coordinates(GlobalRank rank) const;
  // "all of pp 0 and the rest of pp 1", where the rest is without `others`. Empty if they are not whole slices.
  std::string name_slices(const Ranks& ranks, const Ranks& others) const;
};

Mesh find_mesh(const Job& job);

}  // namespace whyhang
