// Joins what each process recorded of a communicator into one.
#pragma once

#include <string>
#include <vector>

#include "analyzer/model/job.h"

namespace whyhang {

struct Membership {
  Member* member;
  trace::CommunicatorEntry entry;
  std::string group_name;  // empty when unknown
};

void join_communicators(const std::vector<Membership>& memberships, Job& job);

}  // namespace whyhang
