// The functions of MPI that are redirected. A letter stands for each parameter, and a dot for one that is not read:
//
//   m communicator   n new communicator   q request, or N of them   x status, or one for each   f flag
//   c, t count and type; C, T those of a receive or of the root     o operation   r root
//   d, g destination and tag   s, G source and tag   i index, or k of them   e error code
#pragma once

// clang-format off
#define WHYHANG_MPI_FUNCTIONS \
  WITH_REQUEST(plain,   barrier,        "Barrier",              "Ibarrier",              "m") \
  WITH_REQUEST(plain,   broadcast,      "Bcast",                "Ibcast",                ".ctrm") \
  WITH_REQUEST(plain,   reduce,         "Reduce",               "Ireduce",               "..ctorm") \
  WITH_REQUEST(plain,   all_reduce,     "Allreduce",            "Iallreduce",            "..ctom") \
  WITH_REQUEST(plain,   gather,         "Gather",               "Igather",               ".ct.CTrm") \
  WITH_REQUEST(plain,   scatter,        "Scatter",              "Iscatter",              ".CT.ctrm") \
  WITH_REQUEST(plain,   all_gather,     "Allgather",            "Iallgather",            "....ctm") \
  WITH_REQUEST(plain,   all_to_all,     "Alltoall",             "Ialltoall",             "....ctm") \
  WITH_REQUEST(plain,   reduce_scatter, "Reduce_scatter_block", "Ireduce_scatter_block", "..ctom") \
  WITH_REQUEST(partial, reduce_scatter, "Reduce_scatter",       "Ireduce_scatter",       "....om") \
  WITH_REQUEST(partial, gather,         "Gatherv",              "Igatherv",              ".......rm") \
  WITH_REQUEST(partial, scatter,        "Scatterv",             "Iscatterv",             ".......rm") \
  WITH_REQUEST(partial, all_gather,     "Allgatherv",           "Iallgatherv",           ".......m") \
  WITH_REQUEST(partial, all_to_all,     "Alltoallv",            "Ialltoallv",            "........m") \
  WITH_REQUEST(partial, all_to_all,     "Alltoallw",            "Ialltoallw",            "........m") \
  WITH_REQUEST(plain,   unknown,        "Scan",                 "Iscan",                 "..ctom") \
  WITH_REQUEST(plain,   unknown,        "Exscan",               "Iexscan",               "..ctom") \
  WITH_REQUEST(plain,   unknown,        "Neighbor_allgather",   "Ineighbor_allgather",   "......m") \
  WITH_REQUEST(plain,   unknown,        "Neighbor_allgatherv",  "Ineighbor_allgatherv",  ".......m") \
  WITH_REQUEST(plain,   unknown,        "Neighbor_alltoall",    "Ineighbor_alltoall",    "......m") \
  WITH_REQUEST(plain,   unknown,        "Neighbor_alltoallv",   "Ineighbor_alltoallv",   "........m") \
  WITH_REQUEST(plain,   unknown,        "Neighbor_alltoallw",   "Ineighbor_alltoallw",   "........m") \
  WITH_REQUEST(plain,   send,           "Send",                 "Isend",                 ".ctdgm") \
  WITH_REQUEST(plain,   send,           "Ssend",                "Issend",                ".ctdgm") \
  WITH_REQUEST(plain,   send,           "Bsend",                "Ibsend",                ".ctdgm") \
  WITH_REQUEST(plain,   send,           "Rsend",                "Irsend",                ".ctdgm") \
  WITH_COUNTS(plain,      recv,    "Recv",                ".CTsGmx") \
  WITH_COUNTS(plain,      recv,    "Irecv",               ".CTsGmq") \
  WITH_COUNTS(plain,      send,    "Sendrecv",            ".ctdg.CTsGmx") \
  WITH_COUNTS(plain,      send,    "Isendrecv",           ".ctdg.CTsGmq") \
  WITH_COUNTS(plain,      send,    "Sendrecv_replace",    ".ctdgsGmx") \
  WITH_COUNTS(plain,      send,    "Isendrecv_replace",   ".ctdgsGmq") \
  WITH_COUNTS(persistent, send,    "Send_init",           ".ctdgmq") \
  WITH_COUNTS(persistent, send,    "Ssend_init",          ".ctdgmq") \
  WITH_COUNTS(persistent, send,    "Bsend_init",          ".ctdgmq") \
  WITH_COUNTS(persistent, send,    "Rsend_init",          ".ctdgmq") \
  WITH_COUNTS(persistent, recv,    "Recv_init",           ".CTsGmq") \
  WITH_COUNTS(plain,      unknown, "Win_create",          "....m") \
  WITH_COUNTS(plain,      unknown, "Win_allocate",        "...m") \
  WITH_COUNTS(plain,      unknown, "Win_allocate_shared", "...m") \
  POSTS(plain, unknown, "Win_create_dynamic",         ".m") \
  POSTS(plain, unknown, "File_open",                  "m") \
  POSTS(probe, recv,    "Probe",                      "sGmx") \
  POSTS(plain, recv,    "Mprobe",                     "sGm.x") \
  POSTS(plain, barrier, "Comm_dup",                   "mn") \
  POSTS(plain, barrier, "Comm_dup_with_info",         "m.n") \
  POSTS(plain, barrier, "Comm_idup",                  "mnq") \
  POSTS(plain, barrier, "Comm_idup_with_info",        "m.nq") \
  POSTS(plain, barrier, "Comm_create",                "m.n") \
  POSTS(plain, barrier, "Comm_split",                 "m..n") \
  POSTS(plain, barrier, "Comm_split_type",            "m...n") \
  POSTS(plain, barrier, "Cart_create",                "m....n") \
  POSTS(plain, barrier, "Cart_sub",                   "m.n") \
  POSTS(plain, barrier, "Graph_create",               "m....n") \
  POSTS(plain, barrier, "Dist_graph_create",          "m.......n") \
  POSTS(plain, barrier, "Dist_graph_create_adjacent", "m........n") \
  HANDLED(create_from_group, "Comm_create_group", "m.gn") \
  HANDLED(free_communicator, "Comm_free",         "n") \
  HANDLED(free_communicator, "Comm_disconnect",   "n") \
  HANDLED(finalize,          "Finalize",          "") \
  HANDLED(abort_job,         "Abort",             ".e") \
  HANDLED(peek,              "Iprobe",            "...f") \
  HANDLED(peek,              "Request_get_status", ".f") \
  HANDLED(try_to_take,       "Improbe",           "..mf.x") \
  HANDLED(start_requests,    "Start",             "q") \
  HANDLED(start_requests,    "Startall",          "Nq") \
  HANDLED(wait_for_requests, "Wait",              "qx") \
  HANDLED(wait_for_requests, "Waitall",           "Nqx") \
  HANDLED(wait_for_requests, "Waitany",           "Nqix") \
  HANDLED(wait_for_requests, "Waitsome",          "Nqkix") \
  HANDLED(test_requests,     "Test",              "qfx") \
  HANDLED(test_requests,     "Testall",           "Nqfx") \
  HANDLED(test_requests,     "Testany",           "Nqifx") \
  HANDLED(test_requests,     "Testsome",          "Nqkix") \
  HANDLED(cancel_request,    "Cancel",            "q") \
  HANDLED(free_request,      "Request_free",      "q") \
  UNMATCHED("Intercomm_create") UNMATCHED("Intercomm_create_from_groups") UNMATCHED("Intercomm_merge") \
  UNMATCHED("Comm_create_from_group") UNMATCHED("Comm_spawn") UNMATCHED("Comm_spawn_multiple") \
  UNMATCHED("Comm_accept") UNMATCHED("Comm_connect") UNMATCHED("Comm_set_info") UNMATCHED("Win_fence") \
  UNMATCHED("Win_start") UNMATCHED("Win_complete") UNMATCHED("Win_wait") UNMATCHED("Win_lock") \
  UNMATCHED("Win_unlock") UNMATCHED("Win_lock_all") UNMATCHED("Win_unlock_all") UNMATCHED("Win_flush") \
  UNMATCHED("Win_flush_all") UNMATCHED("Win_flush_local") UNMATCHED("Win_flush_local_all") UNMATCHED("Win_set_info") \
  UNMATCHED("Win_free") UNMATCHED("File_close") UNMATCHED("File_sync") UNMATCHED("File_set_view") \
  UNMATCHED("File_set_size") UNMATCHED("File_set_info") UNMATCHED("File_set_atomicity") \
  UNMATCHED("File_preallocate") UNMATCHED("File_seek_shared") UNMATCHED("File_read_all_end") \
  UNMATCHED("File_read_at_all_end") UNMATCHED("File_read_ordered_end") UNMATCHED("File_write_all_end") \
  UNMATCHED("File_write_at_all_end") UNMATCHED("File_write_ordered_end") UNMATCHED("Barrier_init") \
  UNMATCHED_WITH_COUNTS("Mrecv") UNMATCHED_WITH_COUNTS("Buffer_detach") UNMATCHED_WITH_COUNTS("File_read_all") \
  UNMATCHED_WITH_COUNTS("File_read_all_begin") UNMATCHED_WITH_COUNTS("File_read_at_all") \
  UNMATCHED_WITH_COUNTS("File_read_at_all_begin") UNMATCHED_WITH_COUNTS("File_read_ordered") \
  UNMATCHED_WITH_COUNTS("File_read_ordered_begin") UNMATCHED_WITH_COUNTS("File_write_all") \
  UNMATCHED_WITH_COUNTS("File_write_all_begin") UNMATCHED_WITH_COUNTS("File_write_at_all") \
  UNMATCHED_WITH_COUNTS("File_write_at_all_begin") UNMATCHED_WITH_COUNTS("File_write_ordered") \
  UNMATCHED_WITH_COUNTS("File_write_ordered_begin") UNMATCHED_WITH_COUNTS("Bcast_init") \
  UNMATCHED_WITH_COUNTS("Reduce_init") UNMATCHED_WITH_COUNTS("Allreduce_init") UNMATCHED_WITH_COUNTS("Gather_init") \
  UNMATCHED_WITH_COUNTS("Gatherv_init") UNMATCHED_WITH_COUNTS("Scatter_init") UNMATCHED_WITH_COUNTS("Scatterv_init") \
  UNMATCHED_WITH_COUNTS("Allgather_init") UNMATCHED_WITH_COUNTS("Allgatherv_init") \
  UNMATCHED_WITH_COUNTS("Alltoall_init") UNMATCHED_WITH_COUNTS("Alltoallv_init") \
  UNMATCHED_WITH_COUNTS("Alltoallw_init") UNMATCHED_WITH_COUNTS("Reduce_scatter_init") \
  UNMATCHED_WITH_COUNTS("Reduce_scatter_block_init") UNMATCHED_WITH_COUNTS("Scan_init") \
  UNMATCHED_WITH_COUNTS("Exscan_init")
// clang-format on
