#pragma once

namespace emulator {

// NCCL's proxy threads send what a kernel has put into a FIFO, and receive when a kernel has made room in one. No
// kernel runs here, so a thread keeps every FIFO ready for both, unless an endless kernel has filled the device. NCCL
// then sends an empty message for each step over its real sockets, and a kernel lasts until the proxies are done.
void stand_in_for_nccl_kernels();

}  // namespace emulator
