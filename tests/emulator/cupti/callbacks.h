#pragma once

namespace emulator::cupti {

// From now on, launches and the loading of modules are offered to the subscriber.
void start_callbacks();

}  // namespace emulator::cupti
