// Before the first collective: PyTorch's import, and the waits in its store.
#pragma once

#include <cstddef>
#include <cstdint>

#include "interpose/torch/abi.h"

namespace whyhang::interpose::torch {

// std::string, in the ABI that the hooked symbols name.
struct String {
  const char* data;
  std::size_t size;
  std::array<char, 16> storage;
};

// PyTorch's takes nothing. Another library may use the name too, so whatever is in the argument registers is passed on.
using Word = std::uintptr_t;
Word init_module(Word (*real)(Word, Word, Word, Word, Word, Word), Word first, Word second, Word third, Word fourth,
                 Word fifth, Word sixth);

void connect_store(void (*real)(void*, void*, void*), void* store, void* host, void* options);
void wait_in_store(void (*real)(void*, const String*, std::size_t, std::int64_t), void* store, const String* keys,
                   std::size_t count, std::int64_t timeout_ms);
Returned<3> read_file_store(Returned<3> (*real)(void*, const String*), void* store, const String* key);

}  // namespace whyhang::interpose::torch
