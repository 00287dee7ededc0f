"""The emulator's Python side: loads the stand-ins under PyTorch and, on request, gives CUDA operators real results."""
