#pragma once

#include <cstddef>
#include <functional>

namespace whyhang {

// Calls `work`, which must not throw, once on each of the cores that this process may use, and waits for all.
void run_on_cores(std::size_t most, const std::function<void()>& work);
// Calls `work` with each index below `count`, on those cores. Rethrows the first exception.
void for_each_in_parallel(std::size_t count, const std::function<void(std::size_t)>& work);

}  // namespace whyhang
