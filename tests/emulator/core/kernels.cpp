#include "core/kernels.h"

#include <unistd.h>

#include <array>
#include <atomic>
#include <cstring>
#include <string>
#include <thread>
#include <utility>

#include "core/context.h"
#include "core/memory.h"
#include "core/switches.h"
#include "core/unsupported.h"

namespace emulator {
namespace {

std::atomic<bool> results_required = false;

// The width of T in a mangled `FillFunctor<T>`, or 0 for another kernel.
size_t fill_width(std::string_view name) {
  static constexpr std::string_view kFunctor = "11FillFunctorI";
  static constexpr std::pair<std::string_view, size_t> kWidths[] = {
      {"a", 1}, {"b", 1}, {"h", 1}, {"s", 2}, {"t", 2}, {"N3c104Half", 2}, {"N3c108BFloat16", 2},
      {"f", 4}, {"i", 4}, {"j", 4}, {"d", 8}, {"l", 8}, {"m", 8}};
  const bool dense = name.starts_with("_ZN2at6native29vectorized_elementwise_kernel") ||
                     name.starts_with("_ZN2at6native27unrolled_elementwise_kernel");
  const size_t functor = name.find(kFunctor);
  if (!dense || functor == std::string_view::npos) return 0;
  for (const auto& [type, width] : kWidths) {
    if (name.substr(functor + kFunctor.size()).starts_with(type)) return width;
  }
  return 0;
}

// The arguments are (int count, FillFunctor<T> value, array<char*, 1> target).
Work fill(size_t width, void** arguments) {
  const int count = *static_cast<int*>(arguments[0]);
  std::array<char, 8> value{};
  std::memcpy(value.data(), arguments[1], width);
  std::byte* target = backing_of(*static_cast<void**>(arguments[2]));
  return [=] {
    for (int index = 0; index < count; ++index) std::memcpy(target + index * width, value.data(), width);
  };
}

void never_end() {
  while (true) pause();
}

template <typename Value>
Value argument(void** arguments, size_t index) {
  return *static_cast<Value*>(arguments[index]);
}

uint32_t* word_argument(void** arguments, size_t index) {
  return reinterpret_cast<uint32_t*>(backing_of(argument<void*>(arguments, index)));
}

// The kernel of torch.cuda._sleep takes a number of cycles, and the device's clock runs at 1 GHz.
Work spin(void** arguments) {
  return [time = std::chrono::nanoseconds(argument<int64_t>(arguments, 0))] { std::this_thread::sleep_for(time); };
}

// The next three are in src/cli/selftest/jobs/kernels.ptx.

Work wait_at_gate(void** arguments) {
  return [gate = word_argument(arguments, 0), seen = word_argument(arguments, 1),
          limit = std::chrono::nanoseconds(argument<uint64_t>(arguments, 2))] {
    const Clock::time_point deadline = Clock::now() + limit;
    while (std::atomic_ref(*gate).load() == 0 && Clock::now() < deadline)
      std::this_thread::sleep_for(std::chrono::microseconds(200));
    std::atomic_ref(*seen).store(std::atomic_ref(*gate).load());
  };
}

Work open_gate(void** arguments) {
  return [gate = word_argument(arguments, 0)] { std::atomic_ref(*gate).store(1); };
}

Work part_at_barriers(void** arguments) {
  constexpr uint32_t kThreads = 128;
  const auto count = argument<uint32_t>(arguments, 0);
  return [count] {
    if (count > 0 && count < kThreads) never_end();
  };
}

}  // namespace

Work work_of_kernel(std::string_view name, void** arguments) {
  const auto named = [&](std::string_view part) { return !part.empty() && name.find(part) != std::string_view::npos; };
  if (named(switches::kEndlessKernel.text())) {
    return [filled = switches::kEndlessKernelFillsDevice.is_on() ? &current_device() : nullptr] {
      if (filled) filled->is_full = true;
      never_end();
    };
  }
  if (const size_t width = fill_width(name); width > 0 && arguments) return fill(width, arguments);
  static constexpr std::pair<std::string_view, Work (*)(void**)> kModelled[] = {{"spin_kernel", spin},
                                                                                {"wait_at_gate", wait_at_gate},
                                                                                {"open_gate", open_gate},
                                                                                {"part_at_barriers", part_at_barriers}};
  for (const auto& [part, model] : kModelled) {
    if (named(part) && arguments) return model(arguments);
  }
  if (results_required) {
    report_unsupported(("the result of kernel " + std::string(name)).c_str());
    return nullptr;
  }
  return [] {};
}

void require_kernel_results(bool required) { results_required = required; }

}  // namespace emulator
