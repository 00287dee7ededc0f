// Keeps room in the trace's tables, however long the job runs: see trace/recycler.h.
#pragma once

#include <cstddef>

#include "interpose/os/fixed_map.h"
#include "interpose/os/fork_local.h"
#include "trace/writer.h"

namespace whyhang::interpose {

// Call it before adding entries of a kind that a job can make without end. It may drop the settled ones.
void make_room(trace::Writer& writer);
// The same for entries that the trace can do without. False if they would leave too little for those that it cannot.
bool make_room_for(trace::Writer& writer, std::size_t bytes);
// For a destroyed communicator or model, once no map leads to its entry.
void retire(trace::Writer& writer, trace::Ref ref);

class EntryCacheBase {
 public:
  static void empty_all() {
    for (EntryCacheBase* cache = first_; cache != nullptr; cache = cache->next_) cache->empty_(*cache);
  }

 protected:
  explicit EntryCacheBase(void (*empty)(EntryCacheBase&)) : empty_(empty), next_(first_) { first_ = this; }

 private:
  static inline EntryCacheBase* first_ = nullptr;
  void (*empty_)(EntryCacheBase&);
  EntryCacheBase* next_;
};

// Remembers entries that can be written again. It forgets one when it is full, and all when the tables are swept. For
// static storage only.
template <typename Value, std::size_t Capacity>
class EntryCache : EntryCacheBase {
 public:
  EntryCache() : EntryCacheBase([](EntryCacheBase& cache) { static_cast<EntryCache&>(cache).map_->clear(); }) {}

  void clear() { map_->clear(); }
  Value* find(std::uint64_t key) { return map_->find(key); }
  Value get(std::uint64_t key) { return map_->get(key); }
  void set(std::uint64_t key, const Value& value) {
    if (map_->set(key, value)) return;
    map_->evict_for(key);
    map_->set(key, value);
  }

 private:
  ForkLocal<FixedMap<Value, Capacity>> map_;
};

}  // namespace whyhang::interpose
