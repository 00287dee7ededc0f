// What a machine, its scheduler or its network has reported, as opposed to the job's program.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "analyzer/model/ranks.h"

namespace whyhang {

// One that comes earlier says more of a failure that both belong to.
enum class MachineEventKind : std::uint8_t {
  gpu_fault,      // an Xid that no program can bring about
  node_failure,   // as the scheduler saw it
  port_failure,   // of the host's own adapter
  out_of_memory,  // of the host, or of a cgroup
  eviction,
  kernel_fault,  // an Xid that a kernel's bug can bring about
  device_error,  // as CUDA words it
  link_error,    // a peer's adapter did not answer
  socket_error,
};

struct MachineEvent {
  MachineEventKind kind{};
  std::string text;  // "Xid 79 (the GPU has fallen off the bus)"
  std::string host;
  std::string node;  // on which a pod runs, where `host` is the pod's name
  std::uint32_t pid = 0;
  std::optional<GlobalRank> rank;
  std::string device;  // a GPU's bus id, or an adapter's name
  std::string peer;    // at a link's other end: its host, or else its address
  bool is_of_hardware = false;
  bool is_of_a_pod = false;  // which may be any in the cluster
  bool may_be_old = false;   // or another job's: a kernel's log goes back to the boot, and a port may have come back
};

}  // namespace whyhang
