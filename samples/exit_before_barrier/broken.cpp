// Hangs on older Intel GPUs and gives wrong losses on a CPU, but only for some batch sizes: the work-items past the end
// of the batch return, while the rest of their group waits at a barrier.
//
// icpx -fsycl -O2 -g broken.cpp -o broken && whyhang check --barriers -- ./broken [BATCH]
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <sycl/sycl.hpp>

constexpr long kStates = 128;
constexpr long kRowsInGroup = 8;
constexpr float kEmission = 0.25F;

// The forward pass of a CTC loss, cut down. A work-group takes several rows of the batch, with a work-item for each
// state. Each step reads what other work-items wrote in the step before.
struct CtcAlpha {
  float* alphas;
  long steps;
  long batch;

  void operator()(sycl::nd_item<2> item) const {
    const long row = item.get_global_id(0);
    const long state = item.get_local_id(1);
    if (row >= batch) return;

    float* alpha = alphas + (row * steps * kStates);
    alpha[state] = state < 2 ? kEmission : 0.0F;
    for (long step = 1; step < steps; ++step) {
      sycl::group_barrier(item.get_group());
      const float* before = alpha + ((step - 1) * kStates);
      alpha[(step * kStates) + state] = (before[state] + (state > 0 ? before[state - 1] : 0.0F)) * kEmission;
    }
  }
};

int main(int argc, char** argv) {
  const long batch = argc > 1 ? std::atol(argv[1]) : 13;
  const long steps = 10;
  if (batch < 1) {
    std::fprintf(stderr, "the batch size must be a positive number\n");
    return 2;
  }
  sycl::queue queue;
  float* alphas = sycl::malloc_shared<float>(batch * steps * kStates, queue);
  queue.fill(alphas, 0.0F, batch * steps * kStates).wait();

  const long rows = (batch + kRowsInGroup - 1) / kRowsInGroup * kRowsInGroup;
  const sycl::nd_range<2> shape(sycl::range<2>(rows, kStates), sycl::range<2>(kRowsInGroup, kStates));
  queue.parallel_for(shape, CtcAlpha{alphas, steps, batch}).wait();

  // Every row has the same input, so the losses should be equal.
  for (long row = 0; row < batch; ++row) {
    const float* last = alphas + ((((row + 1) * steps) - 1) * kStates);
    std::printf("loss of row %ld: %.3f\n", row, -std::log(last[4] + last[5]));
  }
  sycl::free(alphas, queue);
}
