"""One rank that reaches NCCL as vLLM does, and whose device never gets to the call."""

import ctypes
import os

import torch

value = torch.ones(4, device="cuda")
nccl, communicator = ctypes.CDLL("libnccl.so.2"), ctypes.c_void_p()
assert nccl.ncclCommInitAll(ctypes.byref(communicator), 1, None) == 0
os.environ["WHYHANG_EMULATOR_ENDLESS_KERNEL"] = "spin_kernel"
torch.cuda._sleep(2**39)
address, float32 = ctypes.c_void_p(value.data_ptr()), 7
nccl.ncclAllReduce(address, address, ctypes.c_size_t(4), float32, 0, communicator, None)
torch.cuda.synchronize()
