// oneccl_faults SCENARIO FOLDER: starts three ranks. Where one is at fault, it is the last.
#include <oneapi/ccl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>
#include <sycl/sycl.hpp>

// No barrier hangs a CPU, so the first work-item also spins for as long as `hold` is set.
struct Shift {
  float* data;
  int* hold;
  int batch;

  void operator()(sycl::nd_item<1> item) const {
    const int index = static_cast<int>(item.get_global_id(0));
    while (index == 0 && sycl::atomic_ref<int, sycl::memory_order::relaxed, sycl::memory_scope::device>(*hold) != 0) {
    }
    if (index >= batch) return;
    const float next = data[index + 1];
    sycl::group_barrier(item.get_group());
    data[index] = next;
  }
};

namespace {

onecclComm_t join(int rank, const std::filesystem::path& file) {
  onecclUniqueId id{};
  if (rank == 0) {
    onecclGetUniqueId(&id);
    std::ofstream(file.string() + ".new").write(id.data, sizeof id);
    std::filesystem::rename(file.string() + ".new", file);
  }
  while (!std::filesystem::exists(file)) usleep(10'000);
  std::ifstream(file).read(id.data, sizeof id);
  onecclComm_t communicator = nullptr;
  if (onecclCommInitRank(&communicator, 3, id, rank) != onecclSuccess) std::abort();
  return communicator;
}

void run_rank(int rank, const std::string& scenario, const std::filesystem::path& folder) {
  const bool has_queue = scenario.find("kernel") != std::string::npos;
  setenv("RANK", std::to_string(rank).c_str(), 1);
  setenv("CCL_LOCAL_RANK", std::to_string(rank).c_str(), 1);
  setenv("CCL_PLUGIN", has_queue ? "ONECCL_LEGACY" : "ONECCL_LEGACY_CPU", 1);
  sycl::queue queue(sycl::property::queue::in_order{});
  void* stream = has_queue ? &queue : nullptr;
  float* data = sycl::malloc_shared<float>(512, queue);
  int* hold = sycl::malloc_shared<int>(1, queue);
  queue.fill(data, 1.0F, 512).wait();
  onecclComm_t world = join(rank, folder / "id");
  onecclComm_t copy = has_queue ? nullptr : join(rank, folder / "second id");
  if (has_queue && onecclCommSplit(world, 0, rank, &copy, nullptr) != onecclSuccess) std::abort();

  for (int step = 0; step < 4; ++step) {
    const auto is_time_for = [&](const char* fault) { return rank == 2 && step == 3 && scenario == fault; };
    *hold = is_time_for("sticks_in_a_kernel") ? 1 : 0;
    if (has_queue) queue.parallel_for(sycl::nd_range<1>(128, 128), Shift{data, hold, *hold != 0 ? 96 : 128});
    if (is_time_for("broadcasts_alone")) onecclBroadcast(data, data, 4, onecclFloat32, 0, copy, stream);
    if (is_time_for("stays_away")) sleep(600);
    onecclAllReduce(data + 256, data + 260, 4, onecclFloat32, onecclSum, copy, stream);
    queue.wait();
    onecclGroupStart();
    const bool all_receive = step == 3 && scenario == "all_receive";
    if (!all_receive) onecclSend(data + 264, 4, onecclFloat32, (rank + 1) % 3, world, stream);
    onecclRecv(data + 268, 4, onecclFloat32, (rank + 2) % 3, world, stream);
    onecclGroupEnd();
    queue.wait();
  }
  if (data[260] != 3) std::abort();
  onecclCommDestroy(copy);
  onecclCommDestroy(world);
}

}  // namespace

int main(int, char** arguments) {
  for (int rank = 0; rank < 3; ++rank) {
    if (fork() != 0) continue;
    run_rank(rank, arguments[1], arguments[2]);
    return 0;
  }
  int failures = 0;
  for (int status = 0; wait(&status) > 0;) failures += status != 0 ? 1 : 0;
  return failures;
}
