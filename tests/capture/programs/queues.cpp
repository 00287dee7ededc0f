// queues SCENARIO BATCH: a SYCL program that launches kernels in several ways. With `stuck`, one never ends.
#include <cstdio>
#include <cstdlib>
#include <string>
#include <sycl/sycl.hpp>

// No barrier hangs a CPU, so the first work-item also spins for as long as `hold` is set.
struct Shift {
  int* data;
  int* hold;
  int batch;

  void operator()(sycl::nd_item<1> item) const {
    const int index = static_cast<int>(item.get_global_id(0));
    while (index == 0 && sycl::atomic_ref<int, sycl::memory_order::relaxed, sycl::memory_scope::device>(*hold) != 0) {
    }
    if (index >= batch) return;  // branch
    const int next = data[index + 1];
    sycl::group_barrier(item.get_group());  // barrier
    data[index] = next;
  }
};

struct Increment {
  int* data;
  void operator()(sycl::id<1> index) const { ++data[index]; }
};

int main(int, char** argv) {
  const std::string scenario = argv[1];
  const sycl::nd_range<1> shape(128, 128);
  sycl::queue queue(sycl::property::queue::in_order{});
  int* data = sycl::malloc_shared<int>(256, queue);
  int* holds = sycl::malloc_shared<int>(2, queue);
  queue.fill(data, 0, 256).wait();
  holds[0] = 0;
  holds[1] = scenario == "stuck" ? 1 : 0;

  for (int round = 0; scenario == "many_queues" && round < 300; ++round) {
    sycl::queue passing(queue.get_context(), queue.get_device());
    passing.parallel_for(256, Increment{data}).wait();
  }
  for (int step = 0; step < 50; ++step) {
    queue.parallel_for(256, Increment{data});
    sycl::ext::oneapi::experimental::nd_launch(queue, shape, Shift{data, holds, 128});  // it asks for no event
  }
  sycl::ext::oneapi::experimental::nd_launch(queue, shape, Shift{data, holds + 1, std::atoi(argv[2])});
  queue.parallel_for(256, Increment{data});
  queue.wait();
  std::printf("result %d\n", data[0]);
}
