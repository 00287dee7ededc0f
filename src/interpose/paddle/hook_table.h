// Every function of Paddle's that is interposed. See loader/hook.h for the columns. Its NCCL is seen like any other.
#pragma once

#define WHYHANG_CONTEXT "_ZN3phi11distributed15GlooCommContext"
#define WHYHANG_EAGER_REDUCER "_ZN6paddle11distributed12EagerReducer"
#define WHYHANG_OUT_AND_IN "EPNS_11DenseTensorERKS2_"
#define WHYHANG_BACKWARD "_ZN3egr8BackwardERKSt6vectorIN6paddle6TensorESaIS2_EES6_b"
#define WHYHANG_STD_STRING "NSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE"
#define WHYHANG_OF_GLOO "Gloo's "
#define WHYHANG_OF_REDUCER "DataParallel's "

// clang-format off
#define WHYHANG_PADDLE_HOOKS(X) \
  X("", 0, init_module, "PyInit_libpaddle") \
  X("waits in init_parallel_env", 6, connect_store, "_ZN3phi11distributed8TCPStoreC1E" WHYHANG_STD_STRING "tbmi") \
  X(WHYHANG_OF_GLOO "groups", 5, construct_context, WHYHANG_CONTEXT "C1EiiSt10shared_ptrIN4gloo10rendezvous5StoreEES2_INS3_9transport6DeviceEE") \
  X(WHYHANG_OF_GLOO "all_reduce", 5, all_reduce, WHYHANG_CONTEXT "9AllReduce" WHYHANG_OUT_AND_IN "ij") \
  X(WHYHANG_OF_GLOO "reduce", 6, reduce, WHYHANG_CONTEXT "6Reduce" WHYHANG_OUT_AND_IN "iij") \
  X(WHYHANG_OF_GLOO "broadcast", 5, rooted<trace::Operation::broadcast>, WHYHANG_CONTEXT "9Broadcast" WHYHANG_OUT_AND_IN "ij") \
  X(WHYHANG_OF_GLOO "gather", 5, rooted<trace::Operation::gather>, WHYHANG_CONTEXT "6Gather" WHYHANG_OUT_AND_IN "ij") \
  X(WHYHANG_OF_GLOO "scatter", 6, scatter, WHYHANG_CONTEXT "7Scatter" WHYHANG_OUT_AND_IN "iij") \
  X(WHYHANG_OF_GLOO "all_gather", 4, all_gather, WHYHANG_CONTEXT "9AllGather" WHYHANG_OUT_AND_IN "j") \
  X(WHYHANG_OF_GLOO "barrier", 1, barrier, WHYHANG_CONTEXT "7BarrierEv") \
  X(WHYHANG_OF_GLOO "send", 4, transfer<trace::Operation::send>, WHYHANG_CONTEXT "4SendERKNS_11DenseTensorEij") \
  X(WHYHANG_OF_GLOO "recv", 4, transfer<trace::Operation::recv>, WHYHANG_CONTEXT "4RecvEPNS_11DenseTensorEij") \
  X(WHYHANG_OF_REDUCER "buckets", 2, initialize_groups, WHYHANG_EAGER_REDUCER "16InitializeGroupsERKSt6vectorIS2_ImSaImEESaIS4_EE") \
  X(WHYHANG_OF_REDUCER "destruction", 1, destroy_reducer, WHYHANG_EAGER_REDUCER "D1Ev") \
  X(WHYHANG_OF_REDUCER "destruction", 1, destroy_reducer, WHYHANG_EAGER_REDUCER "D0Ev") \
  X(WHYHANG_OF_REDUCER "steps", 2, prepare_for_backward, WHYHANG_EAGER_REDUCER "18PrepareForBackwardERKSt6vectorINS_6TensorESaIS3_EE") \
  X(WHYHANG_OF_REDUCER "gradients", 2, gradient_hook, WHYHANG_EAGER_REDUCER "11AddDistHookEm") \
  X(WHYHANG_OF_REDUCER "parameter readiness", 3, mark_ready, WHYHANG_EAGER_REDUCER "12MarkVarReadyEmb") \
  X(WHYHANG_OF_REDUCER "bucket launches", 3, reduce_group, WHYHANG_EAGER_REDUCER "22FusedAllReduceScheduleEPNS0_10EagerGroupEi") \
  X(WHYHANG_OF_REDUCER "sparse gradients", 3, reduce_group, WHYHANG_EAGER_REDUCER "15AllReduceSparseEPNS0_10EagerGroupEi") \
  X("", 1, reduce_used_map, WHYHANG_EAGER_REDUCER "22ProcessUnusedDenseVarsEv") \
  X(WHYHANG_OF_REDUCER "end of a reduction", 1, finalize_backward, WHYHANG_EAGER_REDUCER "16FinalizeBackwardEv") \
  X(WHYHANG_OF_REDUCER "backward", 4, backward, WHYHANG_BACKWARD) \
  X(WHYHANG_OF_REDUCER "backward", 4, backward, WHYHANG_BACKWARD WHYHANG_STD_STRING)
// clang-format on
