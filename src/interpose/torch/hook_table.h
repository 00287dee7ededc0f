// Every function of PyTorch's that is interposed. See loader/hook.h for the columns.
#pragma once

#define WHYHANG_GLOO "_ZN4c10d16ProcessGroupGloo"
#define WHYHANG_REDUCER "_ZN4c10d7Reducer"
#define WHYHANG_TENSORS "RSt6vectorIN2at6TensorESaIS3_EE"
#define WHYHANG_TENSOR_LISTS "RSt6vectorIS1_IN2at6TensorESaIS3_EESaIS5_EE"
#define WHYHANG_MILLISECONDS "NSt6chrono8durationIlSt5ratioILl1ELl1000EEEE"
#define WHYHANG_STRING "NSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE"
#define WHYHANG_VERIFY_PARAMETERS                                                                                    \
  "_ZN4c10d30verify_params_across_processesERKN3c1013intrusive_ptrINS_12ProcessGroupENS0_6detail34intrusive_target_" \
  "default_null_typeIS2_EEEERKSt6vectorIN2at6TensorESaISB_EERK"
#define WHYHANG_ENTER_RANGE "_ZN5torch8autograd8profiler25record_function_enter_newERK"
#define WHYHANG_ENGINE_EXECUTE \
  "_ZN5torch8autograd6Engine7executeERKSt6vectorINS0_4EdgeESaIS3_EERKS2_IN2at6TensorESaIS9_EEbbbS7_"
#define WHYHANG_RECORDER_HOOK "_ZN4c10d18FlightRecorderHook"
#define WHYHANG_TARGET_FOR "_ZNK4c10d18FlightRecorderHook9targetForESt8optionalIN3c106DeviceEE"

// The features of a family begin alike: see hooks.h.
#define WHYHANG_OF_COLLECTIVES "Gloo collectives' "
#define WHYHANG_OF_TRANSFERS "Gloo transfers' "
#define WHYHANG_OF_DDP "DDP's "

// clang-format off
#define WHYHANG_TORCH_HOOKS(X) \
  X("", 6, init_module, "initModule") \
  X("waits in init_process_group", 3, connect_store, "_ZN4c10d8TCPStoreC1E" WHYHANG_STRING "RKNS_15TCPStoreOptionsE") \
  X("waits in init_process_group", 3, connect_store, "_ZN4c10d8TCPStoreC1ESsRKNS_15TCPStoreOptionsE") \
  X("waits for NCCL's id in a TCPStore", 4, wait_in_store<String>, "_ZN4c10d8TCPStore6doWaitEN3c108ArrayRefI" WHYHANG_STRING "EE" WHYHANG_MILLISECONDS) \
  X("waits for NCCL's id in a TCPStore", 4, wait_in_store<OldString>, "_ZN4c10d8TCPStore6doWaitEN3c108ArrayRefISsEE" WHYHANG_MILLISECONDS) \
  X("waits for NCCL's id in a FileStore", 2, read_file_store<String>, "_ZN4c10d9FileStore3getERK" WHYHANG_STRING) \
  X("waits for NCCL's id in a FileStore", 2, read_file_store<OldString>, "_ZN4c10d9FileStore3getERKSs") \
  X("", 3, wait_in_file_store<String>, "_ZN4c10d9FileStore4waitERKSt6vectorI" WHYHANG_STRING "SaIS7_EERK" WHYHANG_MILLISECONDS) \
  X("", 3, wait_in_file_store<OldString>, "_ZN4c10d9FileStore4waitERKSt6vectorISsSaISsEERK" WHYHANG_MILLISECONDS) \
  X("process groups", 3, construct_backend, "_ZN4c10d7BackendC2Eii") \
  X("Gloo groups", 5, gloo::construct, WHYHANG_GLOO "C1ERKN3c1013intrusive_ptrINS_5StoreENS1_6detail34intrusive_target_default_null_typeIS3_EEEEiiNS2_INS0_7OptionsENS5_ISA_EEEE") \
  X("", 1, gloo::destroy, WHYHANG_GLOO "D1Ev") \
  X("", 1, gloo::destroy, WHYHANG_GLOO "D0Ev") \
  X("", 3, gloo::all_reduce, WHYHANG_GLOO "9allreduceE" WHYHANG_TENSORS "RKNS_16AllreduceOptionsE") \
  X("", 3, gloo::all_reduce, WHYHANG_GLOO "16allreduce_sparseE" WHYHANG_TENSORS "RKNS_16AllreduceOptionsE") \
  X("", 3, gloo::all_reduce, WHYHANG_GLOO "19allreduce_coalescedE" WHYHANG_TENSORS "RKNS_25AllreduceCoalescedOptionsE") \
  X("", 3, gloo::broadcast, WHYHANG_GLOO "9broadcastE" WHYHANG_TENSORS "RKNS_16BroadcastOptionsE") \
  X("", 3, gloo::reduce, WHYHANG_GLOO "6reduceE" WHYHANG_TENSORS "RKNS_13ReduceOptionsE") \
  X("", 4, gloo::all_gather, WHYHANG_GLOO "9allgatherE" WHYHANG_TENSOR_LISTS "RS5_RKNS_16AllgatherOptionsE") \
  X("", 4, gloo::all_gather, WHYHANG_GLOO "19allgather_coalescedE" WHYHANG_TENSOR_LISTS "RS5_RKNS_16AllgatherOptionsE") \
  X("", 4, gloo::gather, WHYHANG_GLOO "6gatherE" WHYHANG_TENSOR_LISTS "RS5_RKNS_13GatherOptionsE") \
  X("", 4, gloo::scatter, WHYHANG_GLOO "7scatterE" WHYHANG_TENSORS "RS1_IS5_SaIS5_EERKNS_14ScatterOptionsE") \
  X("", 4, gloo::reduce_scatter, WHYHANG_GLOO "14reduce_scatterE" WHYHANG_TENSORS "RS1_IS5_SaIS5_EERKNS_20ReduceScatterOptionsE") \
  X("", 4, gloo::reduce_scatter, WHYHANG_GLOO "31reduce_scatter_single_coalescedE" WHYHANG_TENSORS "S6_RKNS_20ReduceScatterOptionsE") \
  X("", 4, gloo::reduce_scatter, WHYHANG_GLOO "31reduce_scatter_tensor_coalescedE" WHYHANG_TENSORS "S6_RKNS_20ReduceScatterOptionsE") \
  X("", 6, gloo::all_to_all_single, WHYHANG_GLOO "17all_to_all_singleERN2at6TensorES3_RSt6vectorIlSaIlEES7_RKNS_15AllToAllOptionsE") \
  X("", 6, gloo::all_to_all_single, WHYHANG_GLOO "13alltoall_baseERN2at6TensorES3_RSt6vectorIlSaIlEES7_RKNS_15AllToAllOptionsE") \
  X("", 4, gloo::all_to_all, WHYHANG_GLOO "8alltoallE" WHYHANG_TENSORS "S6_RKNS_15AllToAllOptionsE") \
  X("", 2, gloo::barrier, WHYHANG_GLOO "7barrierERKNS_14BarrierOptionsE") \
  X(WHYHANG_OF_TRANSFERS "monitored_barrier", 3, gloo::monitored_barrier, WHYHANG_GLOO "16monitoredBarrierERKNS_14BarrierOptionsEb") \
  X(WHYHANG_OF_TRANSFERS "send", 4, gloo::send, WHYHANG_GLOO "4sendE" WHYHANG_TENSORS "ii") \
  X(WHYHANG_OF_TRANSFERS "recv", 4, gloo::recv, WHYHANG_GLOO "4recvE" WHYHANG_TENSORS "ii") \
  X(WHYHANG_OF_TRANSFERS "recv from any rank", 3, gloo::recv_any_source, WHYHANG_GLOO "13recvAnysourceE" WHYHANG_TENSORS "i") \
  X(WHYHANG_OF_COLLECTIVES "start", 2, gloo::enqueue, WHYHANG_GLOO "7enqueueEN3c1013intrusive_ptrINS0_9AsyncWorkENS1_6detail34intrusive_target_default_null_typeIS3_EEEE") \
  X(WHYHANG_OF_COLLECTIVES "end", 1, gloo::finish, WHYHANG_GLOO "9AsyncWork14finishWorkGlooEv") \
  X(WHYHANG_OF_COLLECTIVES "errors", 2, gloo::finish_with_error, WHYHANG_GLOO "9AsyncWork19finishWorkGlooErrorERKNSt15__exception_ptr13exception_ptrE") \
  X(WHYHANG_OF_COLLECTIVES "errors", 2, gloo::finish_with_error, WHYHANG_GLOO "9AsyncWork19finishWorkGlooErrorENSt15__exception_ptr13exception_ptrE") \
  X("waits for Gloo collectives", 2, gloo::wait_for_collective, "_ZN4c10d4Work4waitE" WHYHANG_MILLISECONDS) \
  X(WHYHANG_OF_TRANSFERS "wait for a send", 2, gloo::wait_for_transfer, WHYHANG_GLOO "8SendWork4waitE" WHYHANG_MILLISECONDS) \
  X(WHYHANG_OF_TRANSFERS "wait for a recv", 2, gloo::wait_for_transfer, WHYHANG_GLOO "8RecvWork4waitE" WHYHANG_MILLISECONDS) \
  X("", 3, other_backends::construct, WHYHANG_RECORDER_HOOK "C1EN3c1013intrusive_ptrINS_12ProcessGroupENS1_6detail34intrusive_target_default_null_typeIS3_EEEESt6vectorImSaImEE") \
  X("", 1, other_backends::destroy, WHYHANG_RECORDER_HOOK "D1Ev") \
  X("", 2, other_backends::find_target, WHYHANG_TARGET_FOR) \
  X("", 2, other_backends::before_call, WHYHANG_RECORDER_HOOK "5onPreERKNS_11PreHookArgsE") \
  X("", 2, other_backends::after_call, WHYHANG_RECORDER_HOOK "6onPostERKNS_12PostHookArgsE") \
  X("", 3, other_backends::on_result, WHYHANG_RECORDER_HOOK "8onResultElb") \
  X("the shapes of DDP's parameters", 3, ddp::verify_parameters, WHYHANG_VERIFY_PARAMETERS "St8optionalISt8weak_ptrINS_6LoggerEEE") \
  X("the shapes of DDP's parameters", 3, ddp::verify_parameters, WHYHANG_VERIFY_PARAMETERS "NS0_8optionalISt8weak_ptrINS_6LoggerEEEE") \
  X(WHYHANG_OF_DDP "buckets", 2, initialize_buckets, WHYHANG_REDUCER "18initialize_bucketsESt6vectorIS1_ImSaImEESaIS3_EE") \
  X(WHYHANG_OF_DDP "destruction", 1, ddp::destroy, WHYHANG_REDUCER "D1Ev") \
  X(WHYHANG_OF_DDP "static_graph", 1, ddp::set_static_graph, WHYHANG_REDUCER "16set_static_graphEv") \
  X("", 1, ddp::reset_state, WHYHANG_REDUCER "11reset_stateEv") \
  X(WHYHANG_OF_DDP "no_sync", 1, ddp::prepare_for_forward, WHYHANG_REDUCER "19prepare_for_forwardEv") \
  X(WHYHANG_OF_DDP "steps", 1, ddp::rebuild_buckets, WHYHANG_REDUCER "15rebuild_bucketsEv") \
  X(WHYHANG_OF_DDP "outputs", 2, ddp::prepare_for_backward, WHYHANG_REDUCER "20prepare_for_backwardERKSt6vectorIN2at6TensorESaIS3_EE") \
  X(WHYHANG_OF_DDP "gradients", 2, ddp::autograd_hook, WHYHANG_REDUCER "13autograd_hookEm") \
  X(WHYHANG_OF_DDP "parameter readiness", 2, ddp::mark_variable_ready, WHYHANG_REDUCER "19mark_variable_readyEm") \
  X(WHYHANG_OF_DDP "bucket launches", 2, ddp::all_reduce_bucket, WHYHANG_REDUCER "17all_reduce_bucketERNS0_6BucketE") \
  X("", 2, ddp::should_skip_bucket, WHYHANG_REDUCER "29should_skip_all_reduce_bucketERNS0_6BucketE") \
  X("", 1, ddp::all_reduce_used_map, WHYHANG_REDUCER "25all_reduce_local_used_mapEv") \
  X(WHYHANG_OF_DDP "end of a reduction", 1, ddp::finalize_backward, WHYHANG_REDUCER "17finalize_backwardEv") \
  X(WHYHANG_OF_DDP "use of parameters", 1, grad_accumulator, "_ZN5torch8autograd4impl16grad_accumulatorERKN2at6TensorE") \
  X("the steps of optimizers and of FSDP", 2, enter_range<String>, WHYHANG_ENTER_RANGE WHYHANG_STRING "RKSt8optionalIS7_E") \
  X("the steps of optimizers and of FSDP", 2, enter_range<String>, WHYHANG_ENTER_RANGE WHYHANG_STRING "RKN3c108optionalIS7_EE") \
  X("the steps of optimizers and of FSDP", 2, enter_range<OldString>, WHYHANG_ENTER_RANGE "SsRKSt8optionalISsE") \
  X("the steps of optimizers and of FSDP", 2, enter_range<OldString>, WHYHANG_ENTER_RANGE "SsRKN3c108optionalISsEE") \
  X("the gradients of sharded parameters", 2, accumulate_gradient, "_ZN5torch8autograd14AccumulateGrad5applyEOSt6vectorIN2at6TensorESaIS4_EE") \
  X("autograd's threads", 4, run_device_thread, "_ZN5torch8autograd6Engine11thread_initEiRKSt10shared_ptrINS0_10ReadyQueueEEb") \
  X("", 1, run_reentrant_thread, "_ZN5torch8autograd6Engine21reentrant_thread_initEv") \
  X(WHYHANG_OF_DDP "backward", 7, execute_backward<>, WHYHANG_ENGINE_EXECUTE) \
  X(WHYHANG_OF_DDP "backward", 8, execute_backward<bool>, WHYHANG_ENGINE_EXECUTE "b")
// clang-format on
