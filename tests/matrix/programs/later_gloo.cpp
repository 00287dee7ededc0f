// Stands in for a ProcessGroupGloo that has kept its symbols, and whose options now begin with a pointer.
#include <array>
#include <cstdint>

#include "interpose/torch/abi.h"
#include "interpose/torch/hook_table.h"

using whyhang::interpose::Tensors;
using Work = whyhang::interpose::Returned<1>;

struct Group {
  std::array<void*, 2> header;
  int rank;
  int size;
  std::array<void*, 16> rest;
};

struct Options {
  const char* name;
  std::array<std::int64_t, 5> rest;
};

#define INTRUSIVE_POINTER(type, own) \
  "N3c1013intrusive_ptrI" type "ENS1_6detail34intrusive_target_default_null_typeI" own
void construct(Group* group, void* store, int rank, int size, void* options) __asm__(
    WHYHANG_GLOO "C1ERK" INTRUSIVE_POINTER("NS_5Store", "S3_EEEEiiNS2_INS0_7OptionsENS5_ISA_EEEE"));
void enqueue(Group* group,
             void** work) __asm__(WHYHANG_GLOO "7enqueueE" INTRUSIVE_POINTER("NS0_9AsyncWork", "S3_EEEE"));
[[gnu::visibility(VISIBILITY_OF_FINISH)]] void finish(void* work) __asm__(WHYHANG_GLOO "9AsyncWork14finishWorkGlooEv");
void fail(void* work,
          void* error) __asm__(WHYHANG_GLOO "9AsyncWork19finishWorkGlooErrorERKNSt15__exception_ptr13exception_ptrE");
Work all_reduce(Group* group, Tensors*,
                const Options*) __asm__(WHYHANG_GLOO "9allreduceE" WHYHANG_TENSORS "RKNS_16AllreduceOptionsE");
Work broadcast(Group* group, Tensors*,
               const Options*) __asm__(WHYHANG_GLOO "9broadcastE" WHYHANG_TENSORS "RKNS_16BroadcastOptionsE");

static int finished = 0;

static Work run(Group* group) {
  void* work = &finished;
  enqueue(group, &work);
  if (group->size > 0) {
    finish(work);
  } else {
    fail(work, nullptr);
  }
  return {{work}};
}

void construct(Group* group, void*, int rank, int size, void*) { *group = {{}, rank, size, {}}; }
void enqueue(Group*, void**) {}
void finish(void*) { ++finished; }
void fail(void*, void*) {}
Work all_reduce(Group* group, Tensors*, const Options*) { return run(group); }
Work broadcast(Group* group, Tensors*, const Options*) { return run(group); }

// What is now in the old places of the root and the reduction differs between ranks. Returns the finished calls.
extern "C" int train(int rank, int size) {
  static Group group;
  construct(&group, nullptr, rank, size, nullptr);
  Tensors none{};
  const Options options{reinterpret_cast<const char*>(0x7f0000001000 + (rank * 64)), {1, 3 + rank}};
  all_reduce(&group, &none, &options);
  broadcast(&group, &none, &options);
  return finished;
}
