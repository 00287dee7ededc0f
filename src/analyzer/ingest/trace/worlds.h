// Which processes have met. A world is those that number themselves together, as in one init_process_group.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "trace/entries.h"

namespace whyhang {

// Texts are only compared, and a wide job has many, so hashes stand for them.
std::uint64_t name_host(std::string_view host);
std::uint64_t name_process(std::uint64_t host, std::uint32_t pid);

// What a trace says of where its process belongs.
struct TracedProcess {
  std::uint64_t host = 0;
  std::uint32_t pid = 0;
  std::uint32_t ancestor_pid = 0;
  std::uint64_t launcher = 0;  // host and parent process
  std::string invocation;
  std::uint64_t job_name = 0;  // by the environment
  std::uint32_t attempt = 0;   // nodes count their restarts apart, so this compares only within a launcher
  std::int32_t rank = 0;
  std::int32_t world_size = 0;
  bool has_no_calls = false;
  bool has_exited = false;
  std::uint64_t filed = 0;  // by the clock of the folder's file system
  std::uint64_t started_unix_time_ns = 0;
  std::uint64_t started_ns = 0;
  std::uint64_t heartbeat_ns = 0;
  std::vector<std::pair<trace::Ref, trace::WorldEntry>> worlds;

  // Whether it has been with nobody so far, though its environment gives it a rank among several.
  bool is_candidate() const;
  // A time of its host's clock, on that of the folder.
  std::uint64_t folder_time(std::uint64_t time_ns) const;
};

TracedProcess describe_traced_process(const trace::Header& header,
                                      std::vector<std::pair<trace::Ref, trace::WorldEntry>> worlds);

struct WorldMember {
  const TracedProcess* process;
  trace::Ref entry;  // none where only the environment places the process
  trace::WorldKind kind;
  std::int32_t rank;
  std::uint64_t joined;  // by the folder's clock
};

struct World {
  std::int32_t size = 0;
  std::vector<WorldMember> members;
};

// In the order in which they began. A process that has joined none and is no candidate is placed by its environment.
std::vector<World> gather_worlds(std::span<const TracedProcess> processes);

// Adds candidates where a world lacks their rank, one to a rank.
void add_candidates(std::span<const TracedProcess> processes, std::vector<World>& worlds);

}  // namespace whyhang
