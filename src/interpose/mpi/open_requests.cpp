// MPI gives a handle out again as soon as its request has ended, perhaps before the thread that ended it is back in its
// hook. It also gives one handle to all sends that end at once. So a hook claims its requests before the real call, and
// a handle that comes again shows that the earlier request is over.
#include "interpose/mpi/open_requests.h"

#include <algorithm>
#include <memory_resource>
#include <mutex>
#include <vector>

#include "interpose/os/fork_local.h"
#include "interpose/os/growing_map.h"
#include "interpose/os/spin_lock.h"

namespace whyhang::interpose::mpi {
namespace {

struct KeptRequest : Request {
  std::uint64_t key = 0;
  bool is_claimed = false;
  KeptRequest* next_free = nullptr;
};

struct Requests {
  SpinLock lock;
  GrowingMap<KeptRequest*, 16384> by_handle;
  KeptRequest* first_free;
};
ForkLocal<Requests> requests;

std::uint64_t key_of_request(Word handle) { return trace::Hash().add(handle).value(); }

// With the lock held.
void discard(trace::Writer& writer, KeptRequest& request) {
  if (requests->by_handle.get(request.key) == &request) requests->by_handle.erase(request.key);
  request.communicator->release(writer);
  request.next_free = std::exchange(requests->first_free, &request);
}

// The requests of one call, with null for those that are not recorded.
class Claim {
 public:
  Claim(trace::Writer& writer, const RedirectedCall& call) : writer_(writer), handles_(call.get<const void*>('q')) {
    const int count = handles_ == nullptr ? 0 : call.has('N') ? call.get<int>('N') : 1;
    claimed_.resize(std::max(count, 0));
    const std::scoped_lock lock(requests->lock);
    for (std::size_t index = 0; index < claimed_.size(); ++index) {
      const Word handle = library.handle_at(handles_, index);
      if (handle == library.null_request) continue;
      KeptRequest* request = requests->by_handle.get(key_of_request(handle));
      if (request != nullptr && !std::exchange(request->is_claimed, true)) claimed_[index] = request;
      has_unknown_ = has_unknown_ || claimed_[index] == nullptr;
    }
  }
  Claim(const Claim&) = delete;
  Claim& operator=(const Claim&) = delete;
  ~Claim() {
    const std::scoped_lock lock(requests->lock);
    for (KeptRequest* request : claimed_) {
      if (request == nullptr) continue;
      request->is_claimed = false;
      if (!request->is_open && request->kind != Kind::persistent) discard(writer_, *request);
    }
  }

  std::span<KeptRequest* const> all() const { return claimed_; }
  bool has_unknown() const { return has_unknown_; }
  bool was_freed(std::size_t index) const { return library.handle_at(handles_, index) == library.null_request; }
  // For most calls it is on the stack.
  std::pmr::memory_resource* memory() { return &memory_; }

 private:
  trace::Writer& writer_;
  const void* handles_;
  std::array<std::byte, 4096> buffer_;
  std::pmr::monotonic_buffer_resource memory_{buffer_.data(), buffer_.size()};
  std::pmr::vector<KeptRequest*> claimed_{&memory_};
  bool has_unknown_ = false;
};

void forward_as_wait(trace::Writer& writer, RedirectedCall& call, Claim& claim) {
  const bool needs_any = call.has('i');
  std::pmr::vector<RecordedCall> awaited(claim.memory());
  trace::Wait wait{.kind = trace::WaitKind::call, .needs_any = needs_any};
  bool receives = false;
  for (const KeptRequest* request : claim.all()) {
    if (request == nullptr) continue;
    receives = receives || (request->is_open && request->signatures[0].operation == trace::Operation::recv);
    std::ranges::copy(request->open_calls(), std::back_inserter(awaited));
    if (request->kind == Kind::partial || request->is_cancelled) wait.has_timeout = 1;  // so that it proves nothing
  }
  if (needs_any && claim.has_unknown()) awaited.clear();
  if (!receives && claim.has_unknown()) wait.has_timeout = 1;  // the known ones may have ended
  ScopedWaitForCalls waiting(writer, find_caller_at(writer, call.return_address), awaited, wait);
  call.forward();
  waiting.succeeded();
}

void complete(trace::Writer& writer, RedirectedCall& call, bool blocks) {
  Claim claim(writer, call);
  const std::span all = claim.all();
  std::pmr::vector<int> own_statuses(claim.memory());
  const auto needs_status = [](const KeptRequest* request) { return request != nullptr && request->needs_status(); };
  if (call.word('x') == library.ignored_status && std::ranges::any_of(all, needs_status)) {
    own_statuses.resize(all.size() * library.ints_in_status);
    call.word('x') = reinterpret_cast<Word>(own_statuses.data());
  }
  if (blocks) forward_as_wait(writer, call, claim);

  const int error = call.forward();
  if (error != kSuccess) {
    // It does not say simply which requests have failed, but any that it has freed is over.
    for (std::size_t index = 0; index < all.size(); ++index) {
      if (all[index] == nullptr || !claim.was_freed(index)) continue;
      all[index]->is_cancelled = true;
      all[index]->conclude(writer, kSuccess, nullptr);
    }
    return;
  }
  if (const char result = call.has('f') ? 'f' : 'k'; call.has(result) && *call.get<const int*>(result) == 0) {
    note_poll_in_vain(writer);
    return;
  }
  const int* statuses = call.word('x') == library.ignored_status ? nullptr : call.get<const int*>('x');
  const std::ptrdiff_t ended = call.has('k') ? *call.get<const int*>('k') : call.has('i') ? 1 : std::ssize(all);
  for (std::ptrdiff_t place = 0; place < ended; ++place) {
    const std::ptrdiff_t index = call.has('i') ? call.get<const int*>('i')[place] : place;
    if (index < 0 || index >= std::ssize(all) || all[index] == nullptr) continue;
    // MPICH leaves the status of MPI_Isendrecv empty.
    const bool has_status = statuses != nullptr && !std::string_view(all[index]->function).starts_with("MPI_Isendrecv");
    all[index]->conclude(writer, kSuccess, has_status ? statuses + (place * library.ints_in_status) : nullptr);
  }
}

}  // namespace

void keep_request(trace::Writer& writer, Word handle, const Request& request) {
  const std::uint64_t key = key_of_request(handle);
  const std::scoped_lock lock(requests->lock);
  if (KeptRequest* earlier = requests->by_handle.get(key); earlier != nullptr && !earlier->is_claimed) {
    earlier->conclude(writer, kSuccess, nullptr);
    discard(writer, *earlier);
  }
  KeptRequest* kept = requests->first_free;
  if (kept == nullptr) kept = new KeptRequest;
  requests->first_free = kept->next_free;
  *kept = {request, key};
  requests->by_handle.set(key, kept);
}

void start_requests(trace::Writer& writer, RedirectedCall& call) {
  const Claim claim(writer, call);
  const Caller caller = find_caller_at(writer, call.return_address);
  const auto can_start = [](const KeptRequest* request) {
    return request != nullptr && request->kind == Kind::persistent;
  };
  for (KeptRequest* request : claim.all()) {
    if (can_start(request)) request->post(writer, caller);
  }
  const int error = call.forward();
  for (KeptRequest* request : claim.all()) {
    if (error != kSuccess && can_start(request)) request->conclude(writer, error, nullptr);
  }
}

void wait_for_requests(trace::Writer& writer, RedirectedCall& call) { complete(writer, call, true); }

void test_requests(trace::Writer& writer, RedirectedCall& call) { complete(writer, call, false); }

// Another thread may be waiting for it, and so have claimed it.
void cancel_request(trace::Writer& /*writer*/, RedirectedCall& call) {
  const auto* place = call.get<const void*>('q');
  const std::scoped_lock lock(requests->lock);
  if (KeptRequest* request =
          place == nullptr ? nullptr : requests->by_handle.get(key_of_request(library.handle_at(place))))
    trace::store(request->is_cancelled, true);
}

// What it has posted goes on unseen.
void free_request(trace::Writer& writer, RedirectedCall& call) {
  const Claim claim(writer, call);
  KeptRequest* request = claim.all().empty() ? nullptr : claim.all().front();
  if (call.forward() != kSuccess || request == nullptr) return;
  request->kind = Kind::plain;
  if (request->has_wildcard() || request->is_cancelled) request->conclude(writer, kSuccess, nullptr);
  request->is_open = false;
}

}  // namespace whyhang::interpose::mpi
