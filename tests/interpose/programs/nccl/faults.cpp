// nccl_faults SCENARIO: four ranks, of which rank 2 is the odd one, and a few healthy lookalikes.
#include <sched.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <cstring>
#include <map>
#include <string>

#include "ranks.h"

namespace {

bool is_odd() { return rank == kOddRank; }
int next() { return (rank + 1) % kRanks; }
int previous() { return (rank + kRanks - 1) % kRanks; }
void synchronize() { require(cudaStreamSynchronize(stream) == cudaSuccess); }

void stay_away() {
  while (is_odd()) pause();
}

void keep_the_device_busy() {
  require(cudaLaunchHostFunc(stream, [](void*) { usleep(1'500'000); }, nullptr) == cudaSuccess);
}

bool is_listed_in(const char* variable) {
  const char* digits = std::getenv(variable);
  return digits != nullptr && std::strchr(digits, '0' + rank) != nullptr;
}

void lag_if_listed() {
  if (is_listed_in("BUSY_DEVICES")) keep_the_device_busy();
  if (is_listed_in("LATE_HOSTS")) sleep(2);
}

void pass_around(ncclComm_t world, std::size_t sent = 1) {
  ok(ncclGroupStart());
  ok(ncclSend(data, sent, ncclFloat, next(), world, stream));
  ok(ncclRecv(data + 8, 1, ncclFloat, previous(), world, stream));
  ok(ncclGroupEnd());
  ready(world);
  synchronize();
}

void absent_from_init(bool blocking) {
  const ncclUniqueId id = new_id();
  stay_away();
  ncclComm_t world = nullptr;
  ncclConfig_t config = config_for(blocking);
  ok(ncclCommInitRankConfig(&world, kRanks, id, rank, &config));
  ready(world);
}

void absent_from_split(bool blocking) {
  ncclComm_t world = init_config(blocking);
  stay_away();
  split(world, 0);
}

void absent_from_a_collective(bool blocking) {
  ncclComm_t world = used(init_config(blocking), 2);
  stay_away();
  used(world, 1);
}

// The first transfer with a peer blocks the host until both have come to connect.
void absent_from_a_transfer(bool is_connected) {
  ncclComm_t world = init_rank();
  if (is_connected) pass_around(world);
  stay_away();
  if (previous() == kOddRank) ok(ncclRecv(data, 1, ncclFloat, kOddRank, world, stream));
  synchronize();
}

void all_receive_first() {
  ncclComm_t world = init_rank();
  ok(ncclRecv(data, 1, ncclFloat, previous(), world, stream));
  ok(ncclSend(data, 1, ncclFloat, next(), world, stream));
  synchronize();
}

void all_send_first(bool is_connected) {
  ncclComm_t world = init_rank();
  if (is_connected) pass_around(world);
  ok(ncclSend(data, 1, ncclFloat, next(), world, stream));
  ok(ncclRecv(data, 1, ncclFloat, previous(), world, stream));
  synchronize();
}

void sends_too_much() { pass_around(init_rank(), is_odd() ? 2 : 1); }

// Each rank writes its group in another way, and NCCL launches the larger call first.
void other_count_in_a_group(bool differs) {
  ncclComm_t world = init_rank();
  for (int depth = 0; depth <= rank; ++depth) ok(ncclGroupStart());
  ok(ncclAllGather(data, data, differs && is_odd() ? 2 : 1, ncclFloat, world, stream));
  for (int depth = 0; depth < rank; ++depth) ok(ncclGroupEnd());
  ok(reduce(world, 16));
  ok(ncclGroupEnd());
  if (is_odd()) ok(ncclGroupStart());
  ok(ncclAllGather(data, data, 2, ncclBfloat16, world, stream));
  if (is_odd()) ok(ncclGroupEnd());
  if (is_odd()) ok(ncclGroupStart());
  ok(ncclBroadcast(data, data, 2, ncclUint8, 1, world, stream));
  if (is_odd()) ok(ncclGroupEnd());
  used(world, 1);
}

// As PyTorch's watchdog does.
void reduce_and_exit_at_an_error(ncclComm_t world) {
  lag_if_listed();
  ok(reduce(world));
  for (ncclResult_t state = ncclSuccess; state == ncclSuccess; usleep(1000)) ok(ncclCommGetAsyncError(world, &state));
  std::_Exit(1);
}

void dies(bool is_killed) {
  ncclComm_t world = used(init_rank(), 2);
  meet();
  if (is_odd() && is_killed) raise(SIGKILL);
  if (is_odd()) std::_Exit(kStatusOfOwnFailure);
  reduce_and_exit_at_an_error(world);
}

void all_abort_and_start_again() {
  ncclComm_t world = used(init_rank(), 2);
  if (!is_odd()) ok(reduce(world, 3));
  usleep(100'000);
  ok(ncclCommAbort(world));
  ok(ncclCommDestroy(used(init_rank(), 1)));
}

// A split counts even if its group fails, so the ranks then disagree on which child they make.
void retries_a_split() {
  ncclComm_t world = init_rank();
  ncclComm_t child = nullptr;
  if (is_odd()) {
    ok(ncclGroupStart());
    ok(ncclCommSplit(world, 0, rank, &child, nullptr));
    require(reduce(world, 1, ncclMaxRedOp) == ncclInvalidArgument && ncclGroupEnd() == ncclInvalidArgument);
  }
  split(world, 0);
}

void leaves_early() {
  ncclComm_t world = used(init_rank(), 2);
  if (is_odd()) {
    ok(ncclCommDestroy(world));
    std::exit(0);
  }
  reduce_and_exit_at_an_error(world);
}

void all_finish_while_some_lag() {
  ncclComm_t world = used(init_rank(), 2);
  lag_if_listed();
  ok(ncclCommDestroy(used(world, 1)));
}

// Every rank gets a host name of its own.
void loses_its_messages(bool also_incoming) {
  const std::string host = "node-" + std::to_string(rank);
  setenv("NCCL_HOSTID", host.c_str(), 1);
  require(unshare(CLONE_NEWUTS) == 0 && sethostname(host.data(), host.size()) == 0);
  ncclComm_t world = init_rank();
  pass_around(world);
  meet();
  if (is_odd() || (also_incoming && next() == kOddRank)) setenv("WHYHANG_EMULATOR_SENDS_VANISH", "1", 1);
  pass_around(world);
}

// The network is sound, and the kernel gets no room on its GPU.
void starved_by_a_kernel() {
  if (is_odd()) setenv("WHYHANG_EMULATOR_NCCL_KERNELS_STARVE", "1", 1);
  used(init_rank(), 1);
}

// NCCL does not announce a broadcast's launch to a plugin in every version.
void absent_around_a_broadcast(bool is_after) {
  ncclComm_t world = used(init_rank(), 2);
  if (!is_after) stay_away();
  ok(ncclBroadcast(data, data, 2, ncclFloat, 0, world, stream));
  if (is_after) synchronize();
  stay_away();
  used(world, 1);
}

void many_calls() {
  ncclComm_t world = init_rank();
  for (int call = 0; call < 30; ++call) used(world, 1);
}

// The stand-in's switch makes the second call stick.
void driver_does_not_answer() {
  ncclComm_t world = used(init_rank(), 2);
  usleep(100'000);
  if (is_odd()) setenv("WHYHANG_EMULATOR_DRIVER_EVENTS", "query-blocks", 1);
  used(world, 1);
}

void resets_its_device() {
  ncclComm_t world = used(init_rank(), 2);
  ok(reduce(world));
  require(cudaDeviceReset() == cudaSuccess);
  usleep(100'000);
}

// Far more calls than a queue of events holds. The stand-in's switch makes the last one stick.
void stuck_after_a_burst() {
  ncclComm_t world = init_rank();
  for (int call = 0; call <= 3000; ++call) used(world, 1);
}

const std::map<std::string, void (*)()> kScenarios{
    {"absent_from_init", [] { absent_from_init(true); }},
    {"absent_from_nonblocking_init", [] { absent_from_init(false); }},
    {"absent_from_split", [] { absent_from_split(true); }},
    {"absent_from_nonblocking_split", [] { absent_from_split(false); }},
    {"absent_from_a_collective", [] { absent_from_a_collective(true); }},
    {"absent_from_a_nonblocking_collective", [] { absent_from_a_collective(false); }},
    {"absent_from_a_first_transfer", [] { absent_from_a_transfer(false); }},
    {"absent_from_a_later_transfer", [] { absent_from_a_transfer(true); }},
    {"stuck_after_a_burst", stuck_after_a_burst},
    {"all_receive_first", all_receive_first},
    {"all_send_first", [] { all_send_first(false); }},
    {"all_send_first_once_connected", [] { all_send_first(true); }},
    {"sends_too_much", sends_too_much},
    {"other_count_in_a_group", [] { other_count_in_a_group(true); }},
    {"groups_written_differently", [] { other_count_in_a_group(false); }},
    {"is_killed", [] { dies(true); }},
    {"fails", [] { dies(false); }},
    {"all_abort_and_start_again", all_abort_and_start_again},
    {"retries_a_split", retries_a_split},
    {"leaves_early", leaves_early},
    {"all_finish_while_some_lag", all_finish_while_some_lag},
    {"dead_link", [] { loses_its_messages(false); }},
    {"dead_host", [] { loses_its_messages(true); }},
    {"starved_by_a_kernel", starved_by_a_kernel},
    {"absent_from_a_broadcast", [] { absent_around_a_broadcast(false); }},
    {"absent_after_a_broadcast", [] { absent_around_a_broadcast(true); }},
    {"many_calls", many_calls},
    {"driver_does_not_answer", driver_does_not_answer},
    {"resets_its_device", resets_its_device},
};

}  // namespace

int main(int argument_count, char** arguments) {
  require(argument_count == 2);
  return run_ranks(kScenarios.at(arguments[1]));
}
