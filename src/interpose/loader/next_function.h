#pragma once

#include <dlfcn.h>

#include <atomic>

#include "interpose/loader/symbols.h"

namespace whyhang::interpose {

// The definition behind one of the C library's functions that we wrap. For use in a signal handler or after vfork, it
// must have been looked up before.
template <typename Function>
class NextFunction {
 public:
  constexpr explicit NextFunction(const char* symbol) : symbol_(symbol) {}

  Function* get() {
    if (address_ == nullptr) address_ = reinterpret_cast<Function*>(system_dlsym()(RTLD_NEXT, symbol_));
    return address_;
  }

 private:
  const char* symbol_;
  std::atomic<Function*> address_ = nullptr;
};

}  // namespace whyhang::interpose
