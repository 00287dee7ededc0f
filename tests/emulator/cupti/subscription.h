#pragma once

#include <cupti.h>

namespace emulator::cupti {

// What to call for one callback id. The function is null unless a subscriber has enabled that id.
struct Listener {
  CUpti_CallbackFunc function = nullptr;
  void* user_data = nullptr;
};

Listener listener_for(CUpti_CallbackDomain domain, CUpti_CallbackId id);

// What every call that needs the driver begins with.
CUptiResult check_driver();

}  // namespace emulator::cupti
