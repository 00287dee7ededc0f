// How the host asks for, or waits for, the end of queued work. Each call obeys the rules of stream capture.

#pragma once

#include "core/device.h"
#include "core/event.h"

namespace emulator {

cudaError_t query(Stream& stream);
cudaError_t query(const Event& event);
cudaError_t synchronize(Stream& stream);
cudaError_t synchronize(const Event& event);
cudaError_t synchronize(Device& owner);

}  // namespace emulator
