// Every function of NCCL's host API: wrapped, or ignored for a reason. A test holds this against the installed nccl.h.
#pragma once

// clang-format off
#define WHYHANG_NCCL_HOOKS(X) \
  X("", 4, init_rank,                                       "ncclCommInitRank") \
  X("", 5, init_rank_config,                                "ncclCommInitRankConfig") \
  X("", 6, init_rank_scalable,                              "ncclCommInitRankScalable") \
  X("", 3, init_all,                                        "ncclCommInitAll") \
  X("", 5, split,                                           "ncclCommSplit") \
  X("", 6, shrink,                                          "ncclCommShrink") \
  X("", 6, grow,                                            "ncclCommGrow") \
  X("", 1, finalize,                                        "ncclCommFinalize") \
  X("", 1, destroy,                                         "ncclCommDestroy") \
  X("", 1, abort,                                           "ncclCommAbort") \
  X("", 2, revoke,                                          "ncclCommRevoke") \
  X("", 2, get_async_error,                                 "ncclCommGetAsyncError") \
  X("", 0, group_start,                                     "ncclGroupStart") \
  X("", 0, group_end,                                       "ncclGroupEnd") \
  X("", 1, group_simulate_end,                              "ncclGroupSimulateEnd") \
  X("", 7, Collectives<>::reducing<all_reduce>,             "ncclAllReduce") \
  X("", 8, Collectives<Config>::reducing<all_reduce>,       "ncclAllReduceConfig") \
  X("", 8, Collectives<>::reduce,                           "ncclReduce") \
  X("", 9, Collectives<Config>::reduce,                     "ncclReduceConfig") \
  X("", 7, Collectives<>::reducing<reduce_scatter>,         "ncclReduceScatter") \
  X("", 8, Collectives<Config>::reducing<reduce_scatter>,   "ncclReduceScatterConfig") \
  X("", 6, broadcast_in_place,                              "ncclBcast") \
  X("", 7, Collectives<>::rooted<broadcast>,                "ncclBroadcast") \
  X("", 8, Collectives<Config>::rooted<broadcast>,          "ncclBroadcastConfig") \
  X("", 7, Collectives<>::rooted<gather>,                   "ncclGather") \
  X("", 8, Collectives<Config>::rooted<gather>,             "ncclGatherConfig") \
  X("", 7, Collectives<>::rooted<scatter>,                  "ncclScatter") \
  X("", 8, Collectives<Config>::rooted<scatter>,            "ncclScatterConfig") \
  X("", 6, Collectives<>::plain<all_gather>,                "ncclAllGather") \
  X("", 7, Collectives<Config>::plain<all_gather>,          "ncclAllGatherConfig") \
  X("", 6, Collectives<>::plain<all_to_all>,                "ncclAlltoAll") \
  X("", 7, Collectives<Config>::plain<all_to_all>,          "ncclAlltoAllConfig") \
  X("", 6, send_to,                                            "ncclSend") \
  X("", 6, recv_from,                                            "ncclRecv")
// clang-format on
