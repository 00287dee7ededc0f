#pragma once

#include <cstddef>
#include <functional>

namespace whyhang {

// Calls `work`, which must not throw, once on each of the cores that this process may use, and waits for all.
void run_on_cores(std::size_t most, const std::function<void()>& work);
// Calls `work` with each index below `count`, on those cores. Rethrows the first exception.
void for_each_in_parallel(std::size_t count, const std::function<void(std::size_t)>& work);

// For work of about a microsecond each, which is shared out in runs.
void for_each_rank(std::size_t count, const std::function<void(std::size_t)>& work);
// On two cores, if there are enough ranks to make that worth a thread.
void run_side_by_side(std::size_t ranks, const std::function<void()>& first, const std::function<void()>& second);

}  // namespace whyhang
