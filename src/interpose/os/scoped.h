// Hooks are left by exceptions as well as by returns.
#pragma once

#include <utility>

namespace whyhang::interpose {

// Gives a variable a value until the end of the scope.
template <typename T>
class ScopedValue {
 public:
  ScopedValue(T& variable, T value) : variable_(variable), previous_(std::exchange(variable, std::move(value))) {}
  ScopedValue(const ScopedValue&) = delete;
  ScopedValue& operator=(const ScopedValue&) = delete;
  ~ScopedValue() { variable_ = previous_; }

 private:
  T& variable_;
  T previous_;
};

// Runs an action at the end of the scope and tells it whether the real function raised. std::uncaught_exceptions()
// cannot tell, because the job's exceptions belong to another copy of the C++ runtime.
template <typename Action>
class OnLeave {
 public:
  explicit OnLeave(Action action) : action_(std::move(action)) {}
  OnLeave(const OnLeave&) = delete;
  OnLeave& operator=(const OnLeave&) = delete;
  ~OnLeave() { action_(!returned_); }

  void returned() { returned_ = true; }

 private:
  Action action_;
  bool returned_ = false;
};

}  // namespace whyhang::interpose
