// The Unified Runtime, through which DPC++'s SYCL reaches every device.
//
// Its functions change their parameters between releases that carry the same symbol version. All parameters are
// integers and pointers, so a hook passes on more words than any release has, and reads only those that it knows the
// release for.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <tuple>
#include <type_traits>

#include "interpose/loader/loaded_objects.h"

namespace whyhang::interpose::sycl {

using Result = std::uint32_t;
using Handle = void*;
using Word = std::uintptr_t;
inline constexpr Result kSuccess = 0;
inline constexpr Result kUninitialized = 37;

// One copy of it in the job.
struct Runtime {
  // Null if kernels are not to be recorded, or the release that defines `function` is unknown.
  static const Runtime* behind(const void* function);
  // For one inside libsycl, whose functions `find` gives. Says so if it is unknown, as it is without `find`.
  using Find = std::function<void*(std::string_view symbol)>;
  static bool adopt_built_in(const LoadedObject& libsycl, const Find& find);

  std::string name_of_kernel(Handle kernel) const;
  Handle device_of(Handle queue) const;
  std::string name_of_device(Handle device) const;
  std::uint32_t subgroup_size(Handle kernel, Handle device) const;  // zero if unknown
  bool has_finished(Handle event) const;                            // or has failed
  bool is_capturing(Handle queue) const;

  using Ask = Result(Handle, std::uint32_t property, std::size_t bytes, void* value, std::size_t* needed);
  Ask* ask_kernel;
  Ask* ask_queue;
  Ask* ask_device;
  Ask* ask_event;
  Result (*ask_subgroups)(Handle kernel, Handle device, std::uint32_t, std::size_t, void*, std::size_t*);
  Result (*ask_capture)(Handle queue, bool*);  // null before there were graphs of that kind
  Result (*retain_event)(Handle);
  Result (*release_event)(Handle);
  std::size_t event_of_launch;  // which parameter of urEnqueueKernelLaunch it is
};

// Whether the launches that have their arguments with them are as this library knows them.
inline constexpr std::size_t kEventOfNewestLaunch = 9;

template <typename... Words>
struct CallOf {
  using Function = Result(Words...);

  template <void (*kHandler)(const Runtime&, CallOf&)>
  static Result enter(Function* real, Words... words) {
    const Runtime* runtime = Runtime::behind(reinterpret_cast<const void*>(real));
    if (runtime == nullptr) return real(words...);
    CallOf call{real, {words...}};
    kHandler(*runtime, call);
    return call.forward();
  }

  template <typename T>
  T get(std::size_t index) const {
    if constexpr (std::is_pointer_v<T>) {
      return reinterpret_cast<T>(words[index]);
    } else {
      return static_cast<T>(words[index]);
    }
  }

  // Only the first of these reaches the real function.
  Result forward() {
    if (!result) result = std::apply(real, words);
    return *result;
  }

  Function* real;
  std::array<Word, sizeof...(Words)> words;
  std::optional<Result> result;
};

using Call = CallOf<Word, Word, Word, Word, Word, Word, Word, Word, Word, Word, Word, Word, Word, Word>;

}  // namespace whyhang::interpose::sycl
