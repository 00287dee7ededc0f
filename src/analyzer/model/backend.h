// What the rules need to know of a backend.
#pragma once

#include <algorithm>
#include <array>
#include <string_view>

#include "trace/operation.h"

namespace whyhang {

struct BackendTraits {
  trace::Backend backend{};
  bool runs_on_host = false;               // a call that all have made needs no device, and so is about to end
  bool launches_cuda_kernels = false;      // so the order of launches on one GPU matters
  bool has_tags = false;                   // on sends and receives
  bool may_leave_transfers_open = false;   // a posted receive need never be met
  bool raises_when_peer_closes = false;    // in a waiter, which the program may expect
  bool is_identified_by_name = false;      // a communicator has no id, only a name that each world uses again
  bool dumps_lack_transfers = false;       // Flight Recorder keeps no send or receive
  bool tells_what_wildcards_took = false;  // see trace::ChannelEntry. Its receives may also be larger than the sends
  bool compares_bytes = false;             // ranks may describe the same bytes by different types
  bool functions_must_agree = false;       // calls of one operation through different functions do not pair
  bool close_is_final = false;             // a member that has closed it makes no further call
  bool runs_on_sycl_queues = false;        // behind the kernels that were launched before
  std::string_view posting_together = "batch_isend_irecv";
};

inline constexpr std::array kBackends{
    BackendTraits{.backend = trace::Backend::unknown},
    BackendTraits{.backend = trace::Backend::gloo,
                  .runs_on_host = true,
                  .has_tags = true,
                  .may_leave_transfers_open = true,
                  .raises_when_peer_closes = true,
                  .is_identified_by_name = true,
                  .dumps_lack_transfers = true},
    BackendTraits{.backend = trace::Backend::nccl, .launches_cuda_kernels = true},
    BackendTraits{.backend = trace::Backend::mpi,
                  .runs_on_host = true,
                  .has_tags = true,
                  .may_leave_transfers_open = true,
                  .is_identified_by_name = true,
                  .tells_what_wildcards_took = true,
                  .compares_bytes = true,
                  .functions_must_agree = true,
                  .close_is_final = true,
                  .posting_together = "MPI_Sendrecv, or MPI_Isend and MPI_Irecv"},
    BackendTraits{.backend = trace::Backend::oneccl,
                  .runs_on_sycl_queues = true,
                  .posting_together = "onecclGroupStart and onecclGroupEnd, or batch_isend_irecv"},
    BackendTraits{.backend = trace::Backend::c10d, .is_identified_by_name = true},
};

// A backend of a later trace format has none.
constexpr const BackendTraits& traits_of(trace::Backend backend) {
  const auto* found = std::ranges::find(kBackends, backend, &BackendTraits::backend);
  return found != kBackends.end() ? *found : kBackends.front();
}

}  // namespace whyhang
