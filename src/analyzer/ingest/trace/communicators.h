// The steps that join the processes of a job, once each has been read.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "analyzer/ingest/trace/worlds.h"
#include "analyzer/model/job.h"

namespace whyhang {

// See trace::CommunicatorEntry.
struct Membership {
  Member* member;
  std::uint64_t identity;
  std::uint64_t alias;
  trace::Ref world;
  MemberRank place;
  std::int32_t size;
  trace::Backend backend;
  bool has_weak_identity;
  bool is_of_a_group;
  std::string_view name;  // of that group, or its own; empty when unknown
  std::string_view description;
  std::string_view backend_name;
};

using Memberships = std::vector<std::vector<Membership>>;  // by process

void join_communicators(const Memberships& memberships, Job& job);

// Also sets the job's size, and makes what each process has named by its own worlds comparable with the others'.
// `traced` has the job's processes in their order.
void number_ranks(Job& job, std::span<const TracedProcess> traced, Memberships& memberships);

// Gives each tag in the history of a shared channel a channel of its own, numbered as the peer's is. Where the traces
// do not allow that, the channels concerned say so in their `pairing`.
void split_shared_channels(Job& job);

// Says where the queues of SYCL stand in relation to the calls on them, as far as the ranks' kernels show that.
void place_calls_on_queues(Job& job);

// Marks the calls and waits that are in the background or were given up. It needs the job's communicators.
void note_background_work(Job& job);

// Gives the calls that attach has read what only their counterparts on other ranks showed.
void complete_attached_calls(Job& job);

}  // namespace whyhang
