"""Prints what a test compares between a recorded run and a plain one."""

import hashlib
import os

import torch.distributed as dist


def print_result(name, text):
    os.write(1, f"\nresult {name} {dist.get_rank()} {text}\n".encode())


def print_digest(name, model):
    tensors = [getattr(parameter, "_local_tensor", parameter) for parameter in model.parameters()]
    values = b"".join(tensor.detach().cpu().numpy().tobytes() for tensor in tensors)
    print_result(name, hashlib.sha256(values).hexdigest())
