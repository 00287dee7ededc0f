// Every code and every rule. Their declarations and tables are derived from these two lists.
#pragma once

// In the order of the manual.
#define WHYHANG_FINDING_CODES(X)                                  \
  X(unused_parameter, "unused-parameter")                         \
  X(output_not_in_loss, "output-not-in-loss")                     \
  X(output_not_found, "output-not-found")                         \
  X(parameter_ready_twice, "parameter-ready-twice")               \
  X(backward_skipped, "backward-skipped")                         \
  X(no_sync_mismatch, "no-sync-mismatch")                         \
  X(uneven_steps, "uneven-steps")                                 \
  X(ddp_bypassed, "ddp-bypassed")                                 \
  X(model_mismatch, "model-mismatch")                             \
  X(collective_mismatch, "collective-mismatch")                   \
  X(collective_missing, "collective-missing")                     \
  X(collective_order, "collective-order")                         \
  X(p2p_deadlock, "p2p-deadlock")                                 \
  X(init_incomplete, "init-incomplete")                           \
  X(idle_device, "idle-device")                                   \
  X(ungrouped_launch, "ungrouped-launch")                         \
  X(concurrent_collectives, "concurrent-collectives")             \
  X(deadlock_outside_collectives, "deadlock-outside-collectives") \
  X(rank_stuck, "rank-stuck")                                     \
  X(rank_stopped, "rank-stopped")                                 \
  X(rank_died, "rank-died")                                       \
  X(rank_failed, "rank-failed")                                   \
  X(straggler, "straggler")                                       \
  X(device_stall, "device-stall")                                 \
  X(transport_stall, "transport-stall")                           \
  X(stall_unexplained, "stall-unexplained")                       \
  X(barrier_divergence, "barrier-divergence")                     \
  X(exit_before_barrier, "exit-before-barrier")                   \
  X(kernel_not_analysed, "kernel-not-analysed")

// In the order in which they are tried, so a rule for roots stands before any that is more general. rules/rule.h has
// the kinds.
#define WHYHANG_RULES(X)                       \
  X(DdpFaultRule, output_not_found)            \
  X(DdpFaultRule, parameter_ready_twice)       \
  X(DdpFaultRule, output_not_in_loss)          \
  X(DdpFaultRule, unused_parameter)            \
  X(CauseRule, reported_faults)                \
  X(CauseRule, model_mismatch)                 \
  X(RootRule, reported_stall)                  \
  X(StepRule, uneven_gradients)                \
  X(StepRule, rank_failed)                     \
  X(RootRule, rank_died)                       \
  X(RootRule, host_vanished)                   \
  X(RootRule, rank_stopped)                    \
  X(RootRule, stuck_teardown)                  \
  X(RootRule, launch_order_deadlock)           \
  X(RootRule, ungrouped_launch)                \
  X(RootRule, idle_device)                     \
  X(RootRule, init_incomplete)                 \
  X(StepRule, backward_skipped)                \
  X(StepRule, no_sync_mismatch)                \
  X(StepRule, ddp_bypassed)                    \
  X(StepRule, uneven_steps)                    \
  X(RootRule, concurrent_collectives)          \
  X(RootRule, microbatch_counts)               \
  X(RootRule, unequal_sizes)                   \
  X(RootRule, collective_mismatch)             \
  X(RootRule, p2p_deadlock)                    \
  X(RootRule, collective_order)                \
  X(RootRule, collective_missing)              \
  X(RootRule, deadlock_outside_collectives)    \
  X(RootRule, rank_stuck)                      \
  X(RootRule, wait_in_a_kernel)                \
  X(RootRule, device_stall)                    \
  X(RootRule, transport_stall)                 \
  X(RootRule, stall_unexplained)               \
  X(StandstillRule, ranks_wait_for_each_other) \
  X(StandstillRule, ranks_stand_still)         \
  X(ModelRule, output_never_trained)           \
  X(ModelRule, parameter_never_used)           \
  X(ModelRule, gradients_bypass_ddp)           \
  X(ModelRule, gradients_stay_under_no_sync)   \
  X(CalmJobRule, lost_unequal_sizes)           \
  X(CalmJobRule, survived_death)               \
  X(CalmJobRule, survived_timeout)             \
  X(CalmJobRule, order_by_luck)                \
  X(CalmJobRule, threads_in_order_by_luck)     \
  X(CalmJobRule, straggler)                    \
  X(KernelRule, kernel_hang)                   \
  X(KernelRule, kernel_faults)
