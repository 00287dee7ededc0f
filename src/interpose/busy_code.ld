/* What runs for every collective or parameter. PyTorch evicts it between calls, and each page of it costs a miss in
   the TLB, so it is kept together. A name that is missing here costs only speed. */
SECTIONS {
  .text.busy : {
    *(.text*grad_accumulator* .text*autograd_hook* .text*mark_variable_ready* .text*AccumulateGrad5apply*)
    *(.text.ncclAllReduce .text.ncclAllGather .text.ncclReduceScatter .text.ncclCommGetAsyncError)
    *(.text.cudaEventRecordWithFlags .text.cudaStreamWaitEvent)
    *(.text*3run*Streams*Lb0*record_event* .text*3run*Streams*Lb0*wait_event* .text*3run*get_async_error*)
    *(.text*3run*CollectivesIJEE8reducing*)
    *(.text*4nccl6record* .text*4nccl8conclude* .text*4nccl15get_async_error* .text*4nccl15communicator_of*)
    *(.text*5Batch13join_timeline* .text*5Batch11mark_starts* .text*5Batch9mark_ends* .text*8Timeline4find* .text*8Timeline4mark* .text*10EventQueue4push*)
    *(.text*ScopedContext[CD]* .text*capture_on* .text*clock_of*)
    *(.text*expect_event_record* .text*note_event_record* .text*note_stream_wait*)
    *(.text*8recorderEv* .text*record_call* .text*find_caller* .text*ScopedWait5begin* .text*ScopedWaitD*)
    *(.text*read_whole_python_stack* .text*13python_threadEv* .text*10FixedMap*)
    *(.text*10GrowingMap* .text*11channel_for* .text*12find_channel*)
  }
} INSERT BEFORE .text;
