// from_spirv MODULE BATCH: launches the kernel `shift` of a SPIR-V module. It needs no SYCL compiler.
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <sycl/sycl.hpp>

int main(int, char** argv) {
  namespace experimental = sycl::ext::oneapi::experimental;
  std::vector<std::byte> module;
  std::ifstream file(argv[1]);
  for (char byte = 0; file.get(byte);) module.push_back(static_cast<std::byte>(byte));
  sycl::queue queue;
  auto source =
      experimental::create_kernel_bundle_from_source(queue.get_context(), experimental::source_language::spirv, module);
  const sycl::kernel shift = experimental::build(source).ext_oneapi_get_kernel("shift");
  int* data = sycl::malloc_shared<int>(256, queue);
  for (int index = 0; index < 256; ++index) data[index] = index;
  queue
      .submit([&](sycl::handler& group) {
        group.set_args(data, std::atoi(argv[2]));
        group.parallel_for(sycl::nd_range<1>(128, 128), shift);
      })
      .wait();
  std::printf("result %d\n", data[0]);
}
