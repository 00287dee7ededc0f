// Lays reconciled observations out as processes, communicators and waits.
#pragma once

#include "analyzer/ingest/merge/joint_groups.h"

namespace whyhang {

struct BuildOptions {
  // If given, these silent ranks, and those whose logs do not name a group, count as absent from its unfinished calls.
  const Ranks* suspects = nullptr;
  bool without_waits = false;  // the job may have been running
};

Job build_job(const Account& account, const std::vector<JointGroup>& groups, const BuildOptions& options);

}  // namespace whyhang
