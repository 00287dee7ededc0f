#pragma once

#include <cstddef>
#include <functional>

namespace whyhang {

// Calls `work` with each index below `count`, on the cores that this process may use. Rethrows the first exception.
void for_each_in_parallel(std::size_t count, const std::function<void(std::size_t)>& work);

}  // namespace whyhang
