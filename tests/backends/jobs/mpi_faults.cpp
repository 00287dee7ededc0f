// mpi_faults SCENARIO: on three ranks. Where one rank is at fault, it is the last.
#include <dlfcn.h>
#include <mpi.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <string>
#include <thread>
#include <vector>

#pragma weak MPI_Allreduce_c
#if MPI_VERSION < 4
extern "C" int MPI_Allreduce_c();
#endif

namespace {

constexpr int kLarge = 1 << 20;  // too large to be buffered
int rank = 0;
bool is_odd = false;
std::vector<float> outbox(kLarge);
std::vector<float> inbox(kLarge);

int next() { return (rank + 1) % 3; }
int previous() { return (rank + 2) % 3; }
void reduce(MPI_Comm group = MPI_COMM_WORLD) {
  MPI_Allreduce(outbox.data(), inbox.data(), 4, MPI_FLOAT, MPI_SUM, group);
}
void send(int peer, int tag, int count = 1) { MPI_Send(outbox.data(), count, MPI_FLOAT, peer, tag, MPI_COMM_WORLD); }
void receive(int peer, int tag) {
  MPI_Recv(inbox.data(), kLarge, MPI_FLOAT, peer, tag, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}
MPI_Request post_receive(int peer, int tag) {
  MPI_Request request{};
  MPI_Irecv(&inbox[rand() % kLarge], 1, MPI_FLOAT, peer, tag, MPI_COMM_WORLD, &request);
  return request;
}
// Long enough for a wrong proof to be reported.
void linger() { usleep(1'200'000); }

void uses_everything() {
  MPI_Comm side{};
  MPI_Comm_split(MPI_COMM_WORLD, rank % 2, 0, &side);
  MPI_Datatype four{};
  MPI_Type_contiguous(4, MPI_FLOAT, &four);
  MPI_Type_commit(&four);
  std::array<MPI_Request, 2> ring{};
  MPI_Send_init(outbox.data(), 8, MPI_FLOAT, next(), 1, MPI_COMM_WORLD, ring.data());
  MPI_Recv_init(inbox.data(), 16, MPI_FLOAT, previous(), 1, MPI_COMM_WORLD, &ring[1]);
  for (int step = 0; step < 20; ++step) {
    reduce(side);
    MPI_Bcast(inbox.data(), is_odd ? 1 : 4, is_odd ? four : MPI_FLOAT, 0, MPI_COMM_WORLD);
    MPI_Gather(rank == 0 ? MPI_IN_PLACE : outbox.data(), rank == 0 ? -1 : 2, rank == 0 ? MPI_DATATYPE_NULL : MPI_FLOAT,
               inbox.data(), rank == 0 ? 2 : 7, rank == 0 ? MPI_FLOAT : MPI_DATATYPE_NULL, 0, MPI_COMM_WORLD);
    MPI_Startall(2, ring.data());
    MPI_Waitall(2, ring.data(), MPI_STATUSES_IGNORE);
    MPI_Sendrecv(outbox.data(), kLarge, MPI_FLOAT, rank == 2 ? MPI_PROC_NULL : rank + 1, step, inbox.data(), kLarge,
                 MPI_FLOAT, rank == 0 ? MPI_PROC_NULL : rank - 1, MPI_ANY_TAG, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  }
  for (MPI_Request& request : ring) MPI_Request_free(&request);
  MPI_Comm_free(&side);
  const bool has_wide_counts = MPI_Allreduce_c != nullptr;
  if (has_wide_counts != (MPI_VERSION >= 4) || has_wide_counts != (dlsym(RTLD_DEFAULT, "MPI_Allreduce_c") != nullptr))
    std::abort();
}

// Rank 0 waits for either, and rank 1 for rank 0. Only rank 2 is on its way.
void awaits_any_of_two() {
  if (rank == 0) {
    std::array requests{post_receive(1, 0), post_receive(2, 0)};
    int index = 0;
    MPI_Waitany(2, requests.data(), &index, MPI_STATUS_IGNORE);
    send(1, 0);
    MPI_Waitall(2, requests.data(), MPI_STATUSES_IGNORE);
    return;
  }
  rank == 1 ? receive(0, 0) : linger();
  send(0, 0);
}

// A library makes its last call from MPI_Finalize, and one rank is late for it.
void reduces_while_finalizing() {
  int key = 0;
  const auto on_delete = [](MPI_Comm, int, void*, void*) -> int {
    if (is_odd) linger();
    reduce();
    return MPI_SUCCESS;
  };
  MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, on_delete, &key, nullptr);
  MPI_Comm_set_attr(MPI_COMM_SELF, key, nullptr);
}

void all_send_first() {
  MPI_Send(outbox.data(), kLarge, MPI_FLOAT, next(), 0, MPI_COMM_WORLD);  // in the ring
  receive(previous(), 0);
}

// Receives with wildcards, cancelled ones and probes must leave the counts right.
void deadlocks_after_wildcards() {
  for (int step = 0; step < 3; ++step) {
    MPI_Request spare = post_receive(previous(), step);
    MPI_Cancel(&spare);
    MPI_Wait(&spare, MPI_STATUS_IGNORE);
    reduce();
    send(next(), step);
    MPI_Probe(previous(), step, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    receive(step == 0 ? previous() : MPI_ANY_SOURCE, step == 1 ? step : MPI_ANY_TAG);
  }
  send(next(), 9);
  receive(rank == 0 ? MPI_ANY_SOURCE : previous(), 1);
}

void awaits_all_with_a_wrong_tag() {
  std::array requests{post_receive(previous(), 0), post_receive(next(), 1)};
  send(next(), 0);
  send(previous(), 2);
  MPI_Waitall(2, requests.data(), MPI_STATUSES_IGNORE);
}

void reduces_otherwise() {
  MPI_Comm copy{};
  MPI_Comm_dup(MPI_COMM_WORLD, &copy);
  for (int step = 0; step < 4; ++step) {
    MPI_Request request{};
    MPI_Iallreduce(MPI_IN_PLACE, inbox.data(), 4, MPI_FLOAT, is_odd && step == 3 ? MPI_MAX : MPI_SUM, copy, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
  }
}

void takes_communicators_in_another_order() {
  std::array<MPI_Comm, 2> copies{};
  for (MPI_Comm& copy : copies) MPI_Comm_dup(MPI_COMM_WORLD, &copy);
  for (int step = 0; step < 8; ++step) reduce(copies[(step + (is_odd && step >= 6 ? 1 : 0)) % 2]);
}

void finalizes_early() {
  for (int step = is_odd ? 1 : 0; step < 4; ++step) reduce();
}

void never_finalizes() {
  if (is_odd) sleep(600);
}

// Rank 1 waits in a call that is not matched, and is no culprit.
void sticks_before_a_fence() {
  MPI_Win window{};
  MPI_Win_create(inbox.data(), 64, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
  if (is_odd) sleep(600);
  rank == 1 ? static_cast<void>(MPI_Win_fence(0, window)) : receive(2, 0);
}

void sticks_while_all_write() {
  MPI_File file{};
  MPI_File_open(MPI_COMM_WORLD, std::getenv("SCRATCH_FILE"), MPI_MODE_CREATE | MPI_MODE_WRONLY, MPI_INFO_NULL, &file);
  if (is_odd) sleep(600);
  MPI_File_write_ordered(file, outbox.data(), 1, MPI_FLOAT, MPI_STATUS_IGNORE);
  MPI_File_close(&file);
}

// Rank 0's send has ended although rank 1 takes it last.
void awaits_a_buffered_send() {
  MPI_Buffer_attach(outbox.data() + (kLarge / 2), 4096);
  if (rank == 0) {
    std::array<MPI_Request, 2> requests{};
    MPI_Ibsend(outbox.data(), 1, MPI_FLOAT, 1, 1, MPI_COMM_WORLD, requests.data());
    requests[1] = post_receive(2, 0);
    MPI_Waitall(2, requests.data(), MPI_STATUSES_IGNORE);
    send(1, 2);
  } else if (rank == 1) {
    receive(0, 2);
    receive(0, 1);
  } else {
    linger();
    send(0, 0);
  }
}

void is_stopped_by_its_own_thread() {
  if (rank != 0) return;
  std::thread stopper([] {
    linger();
    send(0, 0);
  });
  receive(MPI_ANY_SOURCE, 0);
  stopper.join();
}

void sticks_while_one_polls() {
  if (is_odd) sleep(600);
  MPI_Request request = rank == 0 ? post_receive(2, 0) : MPI_REQUEST_NULL;
  for (int has_ended = 0; has_ended == 0; usleep(1000)) MPI_Test(&request, &has_ended, MPI_STATUS_IGNORE);
  reduce();
}

void sticks_before_its_answer() {
  if (is_odd) sleep(600);
  if (rank == 1) send(0, 0);
  if (rank == 0) {
    std::array requests{post_receive(MPI_ANY_SOURCE, 0), post_receive(MPI_ANY_SOURCE, 0)};
    MPI_Waitall(2, requests.data(), MPI_STATUSES_IGNORE);
  }
  reduce();
}

void aborts() {
  reduce();
  if (is_odd) MPI_Abort(MPI_COMM_WORLD, 3);  // gives up
  reduce();
}

void loads_a_plugin() {
  if (dlopen(std::getenv("PLUGIN"), RTLD_NOW) == nullptr) std::abort();
}

}  // namespace

#define SCENARIO(name) {#name, name}

int main(int count, char** arguments) {
  int level = 0;
  if (std::string(arguments[1]) == "is_stopped_by_its_own_thread") {
    MPI_Init_thread(&count, &arguments, MPI_THREAD_MULTIPLE, &level);
  } else {
    MPI_Init(&count, &arguments);
  }
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  is_odd = rank == 2;
  const std::map<std::string, void (*)()> scenarios{SCENARIO(uses_everything),
                                                    SCENARIO(awaits_any_of_two),
                                                    SCENARIO(reduces_while_finalizing),
                                                    SCENARIO(all_send_first),
                                                    SCENARIO(deadlocks_after_wildcards),
                                                    SCENARIO(awaits_all_with_a_wrong_tag),
                                                    SCENARIO(reduces_otherwise),
                                                    SCENARIO(takes_communicators_in_another_order),
                                                    SCENARIO(finalizes_early),
                                                    SCENARIO(never_finalizes),
                                                    SCENARIO(sticks_before_a_fence),
                                                    SCENARIO(sticks_while_all_write),
                                                    SCENARIO(awaits_a_buffered_send),
                                                    SCENARIO(is_stopped_by_its_own_thread),
                                                    SCENARIO(sticks_while_one_polls),
                                                    SCENARIO(sticks_before_its_answer),
                                                    SCENARIO(aborts),
                                                    SCENARIO(loads_a_plugin)};
  scenarios.at(arguments[1])();
  MPI_Finalize();
}
