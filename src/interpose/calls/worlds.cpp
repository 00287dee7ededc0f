#include "interpose/calls/worlds.h"

#include "interpose/calls/launcher.h"
#include "interpose/os/fork_local.h"
#include "interpose/recorder/recorder.h"

namespace whyhang::interpose {
namespace {

ForkLocal<trace::Ref> latest_default_world;

}  // namespace

trace::Ref join_world(trace::Writer& writer, trace::WorldEntry world) {
  trace::Header& header = writer.header();
  world.since_ns = now_ns();
  world.previous = trace::load(header.latest_world);
  if (world.previous == 0) trace::store(header.ancestor_pid, static_cast<std::uint32_t>(find_rank_above(world.size)));
  const trace::Ref entry = writer.ref_of(&writer.add(world));
  if (entry != 0) trace::store(header.latest_world, entry);
  if (world.kind != trace::WorldKind::default_group) return entry;
  trace::store(*latest_default_world, entry);
  // A process that works alone for a while may yet become the rank that its environment names.
  if (world.size > 1 || header.rank == trace::kNoRank) {
    trace::store(header.rank, world.rank);
    trace::store(header.world_size, world.size);
  }
  return entry;
}

void join_world_of_communicator(trace::Writer& writer, std::uint64_t id, std::int32_t size) {
  const trace::Header& header = writer.header();
  if (trace::load(header.latest_world) == 0 && header.rank != trace::kNoRank && size == header.world_size)
    join_world(writer, {.store = id, .rank = header.rank, .size = size, .kind = trace::WorldKind::communicator});
}

trace::Ref default_world() { return trace::load(*latest_default_world); }

std::uint64_t nth_in_world(trace::Hash key, trace::Ref world) {
  return key.add(count_occurrence(trace::Hash(key).add(world).value())).value();
}

}  // namespace whyhang::interpose
