// MPI's start, and the calls that post something.
#include "interpose/mpi/hooks.h"

#include <cstdlib>
#include <cstring>

#include "inspect/launcher_variables.h"
#include "interpose/lifecycle/lifecycle.h"
#include "interpose/loader/hook.h"
#include "interpose/mpi/functions.h"
#include "interpose/mpi/open_requests.h"
#include "interpose/os/unnoticed.h"
#include "interpose/recorder/table_space.h"

namespace whyhang::interpose::mpi {
namespace {

// Gives the call a status of ours where the job wants none.
const int* ask_for_status(RedirectedCall& call, Status& own) {
  if (call.word('x') == library.ignored_status) call.word('x') = reinterpret_cast<Word>(own.data());
  return call.get<const int*>('x');
}

void post(trace::Writer& writer, RedirectedCall& call, Kind kind) {
  Communicator* communicator = Communicator::find(library.handle(call.get<Word>('m')));
  if (communicator == nullptr) {
    if (!call.has('q')) wait_unmatched(writer, call);
    return;
  }
  Request request = Request::describe(call, kind, *communicator);
  const Caller caller = find_caller_at(writer, call.return_address);
  if (kind != Kind::persistent) request.post(writer, caller);
  Status own_status{};
  const int* status = request.has_wildcard() && call.has('x') ? ask_for_status(call, own_status) : nullptr;
  if (!call.has('q')) {
    ScopedWaitForCalls waiting(writer, caller, request.open_calls(),
                               {.has_timeout = kind == Kind::partial, .kind = trace::WaitKind::call});
    if (call.forward() == kSuccess) waiting.succeeded();
  }
  const int error = call.forward();
  if (error == kSuccess && call.has('n')) adopt_child(writer, call, *communicator, request.calls[0].position.calls());
  if (error == kSuccess && call.has('q')) {
    keep_request(writer, library.handle_at(call.get<const void*>('q')), request);
    return;
  }
  request.conclude(writer, error, status);
  communicator->release(writer);
}

template <Kind kKind>
void post_as(trace::Writer& writer, RedirectedCall& call) {
  post(writer, call, kKind);
}

void try_to_take(trace::Writer& writer, RedirectedCall& call) {
  Communicator* communicator = Communicator::find(library.handle(call.get<Word>('m')));
  if (communicator == nullptr) return;
  Status own_status{};
  const int* status = ask_for_status(call, own_status);
  if (call.forward() == kSuccess)
    *call.get<const int*>('f') != 0 ? count_taken_message(writer, *communicator, status) : note_poll_in_vain(writer);
  communicator->release(writer);
}

void peek(trace::Writer& writer, RedirectedCall& call) {
  if (call.forward() == kSuccess && *call.get<const int*>('f') == 0) note_poll_in_vain(writer);
}

// The launcher then kills every rank alike. Without a site, mpi4py is exiting after an exception that is known already.
void abort_job(trace::Writer& writer, RedirectedCall& call) {
  const trace::Ref site = find_caller_at(writer, call.return_address).python.site;
  if (site == 0 || call.get<int>('e') == kSuccess) return;
  const std::uint64_t order = trace::load(writer.header().records_begun);
  make_room(writer);
  writer.add(trace::ExceptionEntry{.first_order = order,
                                   .latest_order = order,
                                   .type = intern_constant(writer, "MPI_Abort"),
                                   .site = site,
                                   .uncaught = 1,
                                   .cause = trace::ExceptionCause::own});
}

// NOLINTBEGIN(bugprone-macro-parentheses)
#define ROW(kind, operation, name, suffix, parameters) \
  RedirectedFunction{"MPI_" name suffix, post_as<Kind::kind>, parameters, trace::Operation::operation, "MPI_" name},
#define POSTS(kind, operation, name, parameters) ROW(kind, operation, name, "", parameters)
#define WITH_COUNTS(kind, operation, name, parameters) \
  ROW(kind, operation, name, "", parameters) ROW(kind, operation, name, "_c", parameters)
#define WITH_REQUEST(kind, operation, name, other_name, parameters) \
  WITH_COUNTS(kind, operation, name, parameters) WITH_COUNTS(kind, operation, other_name, parameters "q")
#define HANDLED(handler, name, parameters) RedirectedFunction{"MPI_" name, handler, parameters},
#define UNMATCHED(name) HANDLED(wait_unmatched, name, "")
#define UNMATCHED_WITH_COUNTS(name) UNMATCHED(name) UNMATCHED(name "_c")
// NOLINTEND(bugprone-macro-parentheses)
constexpr auto kFunctions = std::to_array({WHYHANG_MPI_FUNCTIONS});

// Fortran's bindings call the profiling interface. Open MPI's components call both, for their own ends.
const char* meaning_of_import(const LoadedObject& importer, const char* name) {
  if (std::string_view(importer.path).substr(importer.path.rfind('/') + 1).starts_with("mca_")) return nullptr;
  return name[0] != 'P' ? name : importer.soname.starts_with(kLibrary) ? name + 1 : nullptr;
}

bool has_peers_by_its_launcher() {
  const std::array variables{"PMI_SIZE", "OMPI_COMM_WORLD_SIZE"};
  return std::ranges::any_of(variables, [](const char* variable) {
    const char* value = std::getenv(variable);
    return value != nullptr && inspect::parse_number(value) > 1;
  });
}

// A library that a job only imports starts MPI for each process alone, and that is not recorded.
void follow(const void* start) {
  const Unnoticed unnoticed;
  if (redirection.has_begun()) return;
  if (!Library::identify(start)) {
    if (has_peers_by_its_launcher())
      record_notice("MPI's calls are not seen: the library has neither MPICH's, Open MPI's nor the standard interface");
    return;
  }
  int rank = 0;
  int size = 0;
  if (library.rank(library.world, &rank) != kSuccess || library.size(library.world, &size) != kSuccess || size < 2)
    return;
  if (is_called_by_loader()) {
    record_notice("MPI's calls are not seen: a library's constructor has started it");
    return;
  }
  trace::Writer* writer = start_recording();
  if (writer == nullptr) return;
  watch_plain_python();
  adopt_world(*writer, rank, size, find_caller(*writer).python.site);
  redirection.begin(start, reinterpret_cast<void*>(library.rank));
}

template <typename... Args>
int initialize(int (*real)(Args...), Args... arguments) {
  std::optional<ScopedWaitForCalls> waiting;
  if (trace::Writer* writer = has_peers_by_its_launcher() ? start_recording() : nullptr)
    waiting.emplace(*writer, find_caller(*writer), std::span<const RecordedCall>());
  const int error = real(arguments...);
  if (waiting) waiting->succeeded();
  waiting.reset();
  if (error == kSuccess) follow(reinterpret_cast<void*>(real));
  return error;
}

int init(int (*real)(void*, void*), void* count, void* arguments) { return initialize(real, count, arguments); }

int init_thread(int (*real)(void*, void*, int, int*), void* count, void* arguments, int wanted, int* provided) {
  return initialize(real, count, arguments, wanted, provided);
}

template <typename Result>
Result without_target(const char* symbol) {
  say(std::string("the job called ") + symbol + ", which none of its libraries has");
  return kUndefined;
}

}  // namespace

constinit Redirection redirection = Redirection::of<kFunctions, redirection>("MPI_", meaning_of_import);

WHYHANG_DEFINE_HOOK("", 2, init, "MPI_Init")
WHYHANG_DEFINE_HOOK("", 4, init_thread, "MPI_Init_thread")

}  // namespace whyhang::interpose::mpi
