#pragma once

#include <cstddef>
#include <functional>

namespace castiron::driver {

// Calls `work` with each number below `count`, on as many threads as the process may use. `report` is called
// on this thread with how many are done. The first exception from either stops the rest and is rethrown.
void in_parallel(size_t count, const std::function<void(size_t)>& work,
                 const std::function<void(size_t)>& report);

}  // namespace castiron::driver
