// libFuzzer leaves arguments that start with two dashes alone, so `--target=NAME` chooses the target.
#include <sys/time.h>

#include <algorithm>
#include <csignal>
#include <cstdint>
#include <cstdio>
#include <cstdlib>

#include "mutations.h"
#include "targets.h"

extern "C" [[gnu::weak]] std::size_t LLVMFuzzerMutate(std::uint8_t* data, std::size_t size, std::size_t most);

namespace {

// A kernel that loops for ever uses up its steps in a second or two, and instrumentation makes that 40 times as long.
constexpr time_t kMaxCpuSecondsForAnInput = 150;

const whyhang::fuzz::Target* chosen_target = nullptr;

}  // namespace

extern "C" int LLVMFuzzerInitialize(const int* argument_count, char*** arguments) {
  for (const whyhang::fuzz::Target& target : whyhang::fuzz::all_targets()) {
    if (std::count(*arguments, *arguments + *argument_count, "--target=" + std::string(target.name)) != 0)
      chosen_target = &target;
  }
  if (chosen_target == nullptr) {
    for (const whyhang::fuzz::Target& target : whyhang::fuzz::all_targets())
      std::puts(std::string(target.name).c_str());
    std::fputs("choose one of these with --target=NAME\n", stderr);
    std::exit(2);
  }
  std::signal(SIGPROF, [](int) { std::abort(); });
  return 0;
}

// libFuzzer's own timeout counts wall time, which says little on a busy machine.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const itimerval limit{.it_value = {kMaxCpuSecondsForAnInput}};
  setitimer(ITIMER_PROF, &limit, nullptr);
  chosen_target->run({reinterpret_cast<const char*>(data), size});
  return 0;
}

extern "C" std::size_t LLVMFuzzerCustomMutator(std::uint8_t* data, std::size_t size, std::size_t most, unsigned seed) {
  std::minstd_rand random(seed);
  if (random() % 4 == 0) return LLVMFuzzerMutate(data, size, most);
  std::string input(reinterpret_cast<const char*>(data), size);
  const bool is_text = chosen_target->shape == whyhang::fuzz::Shape::text;
  (is_text ? whyhang::fuzz::mutate_text : whyhang::fuzz::mutate_words)(input, random);
  return input.copy(reinterpret_cast<char*>(data), most);
}
