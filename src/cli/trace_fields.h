// The names of the fields of everything in a trace. A list does not compile unless it is as long as its structure.
#pragma once

#include <string_view>
#include <tuple>

#include "trace/ddp_entries.h"
#include "trace/device_entries.h"
#include "trace/entries.h"
#include "trace/host_entries.h"
#include "trace/training_entries.h"

namespace whyhang::cli {

// The names between commas, and the values.
#define WHYHANG_FIELDS(Type, ...)                                            \
  inline auto fields_of(const trace::Type& whole) {                          \
    const auto& [__VA_ARGS__] = whole;                                       \
    return std::pair(std::string_view(#__VA_ARGS__), std::tie(__VA_ARGS__)); \
  }

WHYHANG_FIELDS(Signature, count, peer, operation, type, reduction, padding)
WHYHANG_FIELDS(Termination, signal, sent_by_parent, out_of_memory, was_stopped)
WHYHANG_FIELDS(Header, magic, version, oldest_reader, tables_offset, tables_bytes, ring_offset, ring_records,
               record_bytes, pid, parent_pid, attempt, started_unix_time_ns, rank, world_size, host, invocation, job,
               working_directory, live_path, heartbeat_ns, resumed_ns, state, exit_status, tables_used, termination,
               oom_kills, has_no_calls, wants_native_stacks, has_restarts_left, is_in_exec, filed_unix_time_ns,
               started_ns, latest_world, ancestor_pid, records_begun, sweeps, arguments_digest)
WHYHANG_FIELDS(PipelinePlace, microbatch, stage, pass)
WHYHANG_FIELDS(TrainingEntry, step, place, microbatches, source)
WHYHANG_FIELDS(Marker, timeline, value)
WHYHANG_FIELDS(Record, stamp, checksum, kind, purpose, thread, flags, time_ns, position, signature, subject, site,
               function, model, step, bucket, end, behind, batch, detail, place)
WHYHANG_FIELDS(NoticeEntry, text)
WHYHANG_FIELDS(FeatureEntry, name, state, works)
WHYHANG_FIELDS(SiteEntry, file, function, line, caller, jumps, offset, frames, frames_digest)
WHYHANG_FIELDS(FrameEntry, file, function, jumps, line, offset, kind)
WHYHANG_FIELDS(JumpEntry, offset, end, target, line, kind)
WHYHANG_FIELDS(WorldEntry, store, address, since_ns, previous, rank, size, kind)
WHYHANG_FIELDS(GroupEntry, name, description, ranks, site, world)
WHYHANG_FIELDS(Waiting, waits, beats, longest_beats)
WHYHANG_FIELDS(CommunicatorEntry, identity, alias, position, users, group, site, rank, size, backend, state,
               weak_identity, error, has_failed_call, device, waiting, graph_site, graph_call_site, has_live_graph,
               has_unrecorded_waits, split_balance, closing_site, world, name, backend_name)
WHYHANG_FIELDS(CreationEntry, key, group, parent, site, function, rank, size, awaited, kind, progress, thread, backend,
               ordinal, id_count)
WHYHANG_FIELDS(ChannelEntry, position, finished, communicator, peer, tag, operation, is_shared, has_lost_count)
WHYHANG_FIELDS(Wait, since_ns, index, subject, site, behind, has_timeout, kind, may_be_caught, needs_any, awaited_calls)
WHYHANG_FIELDS(ThreadEntry, wait, first_failed_wait, name, id, slot, only_python_thread, is_reused, polled_wait,
               polled_ns)
WHYHANG_FIELDS(Round, number, step, forward_site, backward_site, launched_buckets, review, marked_twice, second_mark,
               state, abandoned, restricted_inputs)
WHYHANG_FIELDS(Occurrences, count, first_step, first_site, latest_step, latest_site)
WHYHANG_FIELDS(ModelEntry, identity, name, site, parameters, layout, communicator, replicas, steps, finished_rounds,
               split_rounds, no_sync, without_backward, round, find_unused_parameters, static_graph, wrapper, bypassed,
               applied_unreduced, elements, world)
WHYHANG_FIELDS(SourceEntry, model, forward, loss, definitions, framework)
WHYHANG_FIELDS(DefinitionEntry, name, site)
WHYHANG_FIELDS(ShapeEntry, name, shape)
WHYHANG_FIELDS(WrappingEntry, identity, order, site, shapes, replicas, world)
WHYHANG_FIELDS(ModuleEntry, name, model, bucket)
WHYHANG_FIELDS(ParameterEntry, name, use_site, outside_use_site, nested_use_site, used_until_step, first_hook_round,
               hook_round, ready_round, mark, use_is_watched, starved, facts, had_nested_gradient, mixed_depth)
WHYHANG_FIELDS(LayoutEntry, model, first_step, bucket_sizes, parameters)
WHYHANG_FIELDS(OutputEntry, path, hidden_in, sealed_in, parameters, use)
WHYHANG_FIELDS(ReviewEntry, model, outputs, step, forward_site, backward_site)
WHYHANG_FIELDS(TimelineEntry, changed_ns, stream, communicator, launches, progress, marked, skipped, state, device)
WHYHANG_FIELDS(ConnectionEntry, changed_ns, communicator, sender, receiver, steps_ready, steps_received, channel,
               is_of_transfers, is_senders, is_relayed)
WHYHANG_FIELDS(KernelEntry, name, code, readable)
WHYHANG_FIELDS(KernelCodeEntry, modified_unix_time_ns, path)
WHYHANG_FIELDS(DistinctLaunchEntry, time_ns, stream, grid, block, shared_bytes, kernel, site, argument_bytes, arguments,
               device, subgroup_size)
WHYHANG_FIELDS(LaunchEntry, time_ns, arguments, argument_bytes, grid, block, shared_bytes, argument_count, kernel, site,
               number, alike, behind, is_behind_complete, records_begun)
WHYHANG_FIELDS(ExceptionEntry, first_order, latest_order, type, site, raises, uncaught, cause, device_error)
WHYHANG_FIELDS(SampledLineEntry, file, line, samples)
WHYHANG_FIELDS(StackEntry, checksum, sample, thread, task, holder, owner, is_awaited_at_exit, awaited, awaited_name,
               holder_name)
WHYHANG_FIELDS(ActivityEntry, records_begun, idle_ns, still_ns, stage)
WHYHANG_FIELDS(AttachmentEntry, timeout_ns, is_stopped, is_gone)
WHYHANG_FIELDS(SignalEntry, time_ns, order, number)
WHYHANG_FIELDS(RangeEntry, first, step, count)

using Tables =
    std::tuple<trace::NoticeEntry, trace::FeatureEntry, trace::SiteEntry, trace::FrameEntry, trace::JumpEntry,
               trace::WorldEntry, trace::GroupEntry, trace::CommunicatorEntry, trace::CreationEntry,
               trace::ChannelEntry, trace::ThreadEntry, trace::ModelEntry, trace::SourceEntry, trace::DefinitionEntry,
               trace::ShapeEntry, trace::WrappingEntry, trace::ModuleEntry, trace::ParameterEntry, trace::LayoutEntry,
               trace::OutputEntry, trace::ReviewEntry, trace::TimelineEntry, trace::ConnectionEntry, trace::KernelEntry,
               trace::KernelCodeEntry, trace::DistinctLaunchEntry, trace::LaunchEntry, trace::ExceptionEntry,
               trace::StackEntry, trace::ActivityEntry, trace::SignalEntry, trace::TrainingEntry,
               trace::AttachmentEntry, trace::SampledLineEntry, trace::RangeEntry>;

}  // namespace whyhang::cli
