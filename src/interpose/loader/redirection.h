// Hooks without exports, for a library whose users test for its functions through weak symbols. An export would make a
// function seem to exist where the job's copy lacks it.
//
// Only the functions that start the library are exported. Once one has run, the others are redirected in the import
// tables of the objects that use them. An object that is loaded later is reached at the dlsym that finds its entry.
#pragma once

#include <array>
#include <atomic>
#include <optional>
#include <span>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <utility>

#include "interpose/loader/loaded_objects.h"
#include "interpose/recorder/recorder.h"

namespace whyhang::interpose {

using Word = std::uintptr_t;
struct RedirectedCall;

// It takes only integers and pointers, and returns an int.
struct RedirectedFunction {
  const char* symbol;
  void (*handle)(trace::Writer&, RedirectedCall&);
  std::string_view parameters;  // a letter for each, by which the handler finds it
  trace::Operation operation{};
  const char* shown_as = symbol;
};

// It has more words than any function has parameters. The rest are whatever the registers and the stack hold.
struct RedirectedCall {
  using Real = int(Word, Word, Word, Word, Word, Word, Word, Word, Word, Word, Word, Word);

  bool has(char parameter) const { return place_of(parameter) < function.parameters.size(); }
  Word& word(char parameter) { return words[place_of(parameter)]; }
  template <typename T>
  T get(char parameter) const {
    if constexpr (std::is_pointer_v<T>) {
      return reinterpret_cast<T>(words[place_of(parameter)]);
    } else {
      return static_cast<T>(words[place_of(parameter)]);
    }
  }

  // Only the first of these reaches the real function.
  int forward() {
    if (!result) result = std::apply(real, words);
    return *result;
  }

  std::size_t place_of(char parameter) const {
    std::size_t place = 0;
    while (place < function.parameters.size() && function.parameters[place] != parameter) ++place;
    return place;
  }

  const RedirectedFunction& function;
  Real* real;
  const void* return_address;
  std::array<Word, 12> words;
  std::optional<int> result;
};

class Redirection {
 public:
  // The function that an object means by a name that it imports. Null if its calls are not the job's.
  using MeaningOfImport = const char*(const LoadedObject& importer, const char* name);

  template <const auto& kFunctions, Redirection& kItself>
  static constexpr Redirection of(std::string_view prefix, MeaningOfImport* meaning) {
    return {prefix, meaning, kFunctions, targets<kFunctions>, entry_of<kFunctions, kItself>};
  }

  // `start` has just started the library that defines `inside`. They differ where another tool wraps the library.
  // Only the first library of a process is followed.
  void begin(const void* start, const void* inside);
  bool has_begun() const { return has_begun_.load(std::memory_order_acquire); }
  void reach_new_objects();

  std::string_view prefix() const { return prefix_; }
  // What dlsym is to give instead of the definition that it has found.
  void* entry_for(const char* symbol, void* definition);

 private:
  using EntryOf = void*(std::size_t index);

  constexpr Redirection(std::string_view prefix, MeaningOfImport* meaning,
                        std::span<const RedirectedFunction> functions, std::span<std::atomic<void*>> places,
                        EntryOf* find_entry)
      : prefix_(prefix), meaning_(meaning), functions_(functions), targets_(places), entry_of_(find_entry) {}

  template <const auto& kFunctions>
  static inline constinit std::array<std::atomic<void*>, kFunctions.size()> targets{};

  template <Redirection& kItself, std::size_t kIndex, typename... Words>
  static int enter(Words... words) {
    return kItself.run(kIndex, __builtin_return_address(0), {words...});
  }

  template <const auto& kFunctions, Redirection& kItself>
  static void* entry_of(std::size_t index) {
    return [&]<std::size_t... kIndices>(std::index_sequence<kIndices...>) {
      RedirectedCall::Real* found = nullptr;
      ((found = index == kIndices ? static_cast<RedirectedCall::Real*>(enter<kItself, kIndices>) : found), ...);
      return reinterpret_cast<void*>(found);
    }(std::make_index_sequence<kFunctions.size()>());
  }

  int run(std::size_t index, const void* return_address, const decltype(RedirectedCall::words)& words) const;
  bool owns(const void* definition) const { return library_.contains(definition) || wrapper_.contains(definition); }
  void redirect(const LoadedObject& importer);

  std::string_view prefix_;
  MeaningOfImport* meaning_;
  std::span<const RedirectedFunction> functions_;
  std::span<std::atomic<void*>> targets_;
  EntryOf* entry_of_;
  AddressRange library_;
  AddressRange wrapper_;
  std::atomic<bool> has_begun_ = false;
  std::atomic<std::uint64_t> loads_seen_ = 0;
};

}  // namespace whyhang::interpose
