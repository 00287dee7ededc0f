"""What a later Python or PyTorch might change. None of it changes what a job computes."""

import ctypes
import types

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel as DDP


def claim_to_be(version):
    """From 3.12 on, Python fills this buffer only once."""
    ctypes.pythonapi.Py_GetVersion.restype = ctypes.c_void_p
    ctypes.memmove(ctypes.pythonapi.Py_GetVersion(), version + b"\0", len(version) + 1)


def later_python():
    claim_to_be(b"3.99.0 (main)")


def free_threaded_python():
    claim_to_be(b"3.13.0 free-threading build (main)")


def rename_local(name, *functions):
    """A parameter keeps working as long as it is passed by position."""
    for function in functions:
        code = function.__code__
        renamed = {
            field: tuple(f"{name}_" if local == name else local for local in getattr(code, field))
            for field in ("co_varnames", "co_cellvars")
        }
        function.__code__ = code.replace(**renamed)


def functions_of(owner):
    return [value for value in vars(owner).values() if isinstance(value, types.FunctionType)]


def other_name_for_parameters():
    rename_local("parameters", *functions_of(DDP))


def other_name_for_output():
    rename_local("output", *functions_of(DDP))


def other_name_for_loss():
    rename_local("tensors", torch.autograd.backward)


def other_name_for_members():
    rename_local("global_ranks_in_group", dist.distributed_c10d._new_process_group_helper)


def no_cdata():
    torch.nn.Parameter._cdata = property(lambda parameter: parameter.no_such_attribute)


def no_torch_function_guard():
    del torch._C.DisableTorchFunction
