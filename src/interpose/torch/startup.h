// Before the first collective: PyTorch's import, and the waits in its store.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

#include "interpose/calls/creation.h"
#include "interpose/os/scoped.h"
#include "interpose/python/exceptions.h"
#include "interpose/torch/abi.h"

namespace whyhang::interpose::torch {

// std::string, and the one of before C++11, which PyTorch's wheels had up to 2.6.
struct String {
  const char* data;
  std::size_t size;
  std::array<char, 16> storage;

  std::string_view view() const { return {data, size}; }
};
struct OldString {
  const char* data;

  std::string_view view() const { return data; }
};

// PyTorch's takes nothing. Another library may use the name too, so whatever is in the argument registers is passed on.
using Word = std::uintptr_t;
Word init_module(Word (*real)(Word, Word, Word, Word, Word, Word), Word first, Word second, Word third, Word fourth,
                 Word fifth, Word sixth);

void connect_store(void (*real)(void*, void*, void*), void* store, void* host, void* options);

// Begins a creation if the key is that of an NCCL communicator's id, or of the first of its ids.
void await_unique_id(std::optional<ScopedCreation>& creation, std::string_view key, std::size_t id_count = 1);

// A Gloo backend that the program builds by hand has no name, but its members wait for keys with one prefix.
void note_key_of_gloo(const void* store, std::string_view key);

template <typename Key>
void wait_in_store(void (*real)(void*, const Key*, std::size_t, std::int64_t), void* store, const Key* keys,
                   std::size_t count, std::int64_t timeout_ms) {
  std::optional<ScopedCreation> creation;
  const ScopedStoreWait waiting(count > 0 ? keys->view() : "");
  if (count > 0) await_unique_id(creation, keys->view(), count);
  if (count > 0) note_key_of_gloo(store, keys->view());
  OnLeave leave([](bool raised) {
    if (raised) note_failed_store();
  });
  real(store, keys, count, timeout_ms);
  leave.returned();
  if (creation) creation->conclude(trace::Progress::finished);
}

template <typename Key>
void wait_in_file_store(void (*real)(void*, const Vector<Key>*, const void*), void* store, const Vector<Key>* keys,
                        const void* timeout) {
  const ScopedStoreWait waiting(keys->elements().empty() ? "" : keys->elements().front().view());
  real(store, keys, timeout);
}

template <typename Key>
Returned<3> read_file_store(Returned<3> (*real)(void*, const Key*), void* store, const Key* key) {
  std::optional<ScopedCreation> creation;
  const ScopedStoreWait waiting(key->view());
  await_unique_id(creation, key->view());
  Returned<3> value = real(store, key);
  if (creation) creation->conclude(trace::Progress::finished);
  return value;
}

}  // namespace whyhang::interpose::torch
