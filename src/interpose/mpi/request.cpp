#include "interpose/mpi/request.h"

#include "interpose/calls/channels.h"

namespace whyhang::interpose::mpi {
namespace {

using trace::Operation;

// Functions whose names end in _c have wide counts.
trace::Signature describe_data(const RedirectedCall& call, char count, char type) {
  if (!call.has(count)) return {};
  const bool is_wide = std::string_view(call.function.symbol).ends_with("_c");
  return library.describe(is_wide ? call.get<std::int64_t>(count) : call.get<int>(count),
                          library.handle(call.get<Word>(type)));
}

// The arguments that a rank's role makes insignificant may be anything.
trace::Signature describe_collective(const RedirectedCall& call, const Communicator& communicator) {
  const std::int32_t root = call.has('r') ? call.get<int>('r') : trace::kNoPeer;
  const bool has_roots_data = call.has('C') && root == communicator.entry().rank;
  trace::Signature signature = has_roots_data ? describe_data(call, 'C', 'T') : describe_data(call, 'c', 't');
  signature.operation = call.function.operation;
  signature.peer = root;
  if (call.has('o')) signature.reduction = library.reduction_of(library.handle(call.get<Word>('o')));
  return signature;
}

bool is_wildcard(const trace::Signature& signature, std::int32_t tag) {
  return signature.operation == Operation::recv && (signature.peer == trace::kNoPeer || tag == trace::kAnyTag);
}

}  // namespace

Request Request::describe(const RedirectedCall& call, Kind kind, Communicator& communicator) {
  Request request{.communicator = &communicator, .function = call.function.shown_as, .kind = kind};
  const auto add_transfer = [&](Operation operation, trace::Signature signature, int peer, int tag) {
    signature.operation = operation;
    signature.peer = peer;
    request.tags[request.count] = tag;
    request.signatures[request.count++] = signature;
  };
  if (!call.has('d') && !call.has('s')) request.signatures[request.count++] = describe_collective(call, communicator);
  if (call.has('s') && call.get<int>('s') != library.no_process) {
    const int source = call.get<int>('s');
    const int tag = call.get<int>('G');
    add_transfer(Operation::recv, call.has('C') ? describe_data(call, 'C', 'T') : describe_data(call, 'c', 't'),
                 source == library.any_source ? trace::kNoPeer : source, tag == library.any_tag ? trace::kAnyTag : tag);
  }
  if (call.has('d') && call.get<int>('d') != library.no_process)
    add_transfer(Operation::send, describe_data(call, 'c', 't'), call.get<int>('d'), call.get<int>('g'));
  return request;
}

bool Request::has_wildcard() const { return count > 0 && is_wildcard(signatures[0], tags[0]); }

void Request::post(trace::Writer& writer, const Caller& caller) {
  for (std::size_t part = 0; part < count; ++part) {
    trace::Record record{
        .kind = trace::RecordKind::call, .signature = signatures[part], .function = intern_constant(writer, function)};
    calls[part] = record_call(writer, communicator->entry(), record, trace::Progress::pending, tags[part], caller);
  }
  is_open = true;
  is_cancelled = false;
}

void Request::conclude(trace::Writer& writer, int error, const int* status) {
  if (!std::exchange(is_open, false)) return;
  int was_cancelled = 0;
  if (is_cancelled && status != nullptr) library.test_cancelled(status, &was_cancelled);
  const bool took_nothing =
      kind == Kind::probe || was_cancelled != 0 || (error != kSuccess && library.is_refusal(error));
  const trace::Progress outcome = error == kSuccess ? trace::Progress::finished : trace::Progress::failed;
  for (std::size_t part = 0; part < count; ++part) {
    const RecordedCall& call = calls[part];
    const bool has_wildcard = is_wildcard(signatures[part], tags[part]);
    if (took_nothing) {
      // Only the number of a wildcard's open calls matters, so it need not be the last.
      if (has_wildcard) trace::fetch_add(call.channel->finished, 1);
      if (has_wildcard) writer.conclude(call.sequence, trace::Progress::finished);
      if (!has_wildcard) withdraw_call(writer, communicator->entry(), call);
    } else if (has_wildcard && (status == nullptr || error != kSuccess)) {
      writer.conclude(call.sequence, outcome);  // its channel stays open, since it may have taken any message
    } else {
      if (has_wildcard) count_taken_message(writer, *communicator, status);
      if (is_cancelled && status == nullptr && call.channel != nullptr) trace::store(call.channel->has_lost_count, 1);
      conclude_call(writer, communicator->entry(), call, outcome);
    }
  }
}

void count_taken_message(trace::Writer& writer, const Communicator& communicator, const int* status) {
  const trace::Signature signature{.peer = status[library.source_in_status], .operation = Operation::recv};
  const std::int32_t tag = status[library.source_in_status + 1];
  if (signature.peer < 0 || signature.peer >= communicator.entry().size || tag < 0) return;
  trace::ChannelEntry& channel = channel_for(writer, writer.ref_of(&communicator.entry()), signature, tag);
  count_transfer(channel, signature, tag);
  trace::fetch_add(channel.finished, 1);
}

}  // namespace whyhang::interpose::mpi
