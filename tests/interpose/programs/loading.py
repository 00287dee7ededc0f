"""loading.py FOLDER CASE [ARGUMENT...]: loads libraries as frameworks do, and prints what each call reached."""

import _ctypes
import ctypes
import json
import os
import shutil
import sys

FINALIZE = b"ncclCommFinalize"


def load(name, mode=os.RTLD_LOCAL):
    return ctypes.CDLL(f"{sys.argv[1]}/lib{name}.so", mode)


def bcast(nccl):
    return nccl.ncclBcast(None, ctypes.c_size_t(0), 0, 0, None, None)


def two_local_copies():
    first, second = load("caller1"), load("caller2")
    return [first.call_nccl(), second.call_nccl(), first.call_nccl(), first.call_runtime(), second.call_runtime()]


def a_global_copy_wins():
    load("nccl_copy1", os.RTLD_GLOBAL)
    return [load("caller2").call_nccl(), load("nccl_copy2").ncclCommFinalize(None), bcast(load("nccl_copy2"))]


def symbol_versions_outrank_scope():
    load("cudart_copy1", os.RTLD_GLOBAL)
    return [load("caller2").call_runtime(), load("caller1").call_runtime()]


def handles_and_calls_to_itself():
    copies = [load("nccl_copy1"), load("nccl_copy2")]
    return [[nccl.ncclCommFinalize(None), bcast(nccl), nccl.ncclGroupEnd()] for nccl in copies]


def a_tail_call():
    load("nccl_copy1")
    return load("caller2").jump_to_nccl()


def the_scope_of_the_loading_library():
    load("caller1")
    bundle = load("bundle")
    return [bundle.call_nccl(), bundle.call_runtime(), bundle.call_default(FINALIZE)]


def a_library_in_the_place_of_an_unloaded_one():
    kept = [load(f"{name}_copy{copy}") for name in ("nccl", "cudart") for copy in (1, 2)]
    reached = []
    for name in ("caller1", "caller2") * len(kept):
        caller = load(name)
        reached.append(caller.call_nccl())
        _ctypes.dlclose(caller._handle)
    return reached


def probes_from_a_library():
    load("nccl_copy1")
    caller = load("caller2")
    symbols = [FINALIZE, b"ncclCommRevoke", b"own_function", b"nothing"]
    return [[call(symbol) for symbol in symbols] for call in (caller.call_default, caller.call_next)]


def probes_of_the_global_scope():
    def sees_nccl():
        program = ctypes.CDLL(None)
        return hasattr(program, "ncclCommFinalize") and program.ncclCommFinalize(None)

    at_first = sees_nccl()
    load("nccl_copy1")
    with_local_copy = sees_nccl()
    load("nccl_copy2", os.RTLD_GLOBAL)
    return [at_first, with_local_copy, sees_nccl()]


def a_missing_function():
    try:
        return load("nccl_copy1").ncclCommRevoke
    except AttributeError as error:
        return str(error).rpartition("/")[2]


def visible(*symbols):
    scopes = [ctypes.CDLL(None), ctypes.CDLL(None, handle=0)]  # the program's handle, and RTLD_DEFAULT
    return [symbol for symbol in symbols for scope in scopes if hasattr(scope, symbol)]


def many_copies(folder):
    paths = [shutil.copy(f"{sys.argv[1]}/libnccl_copy{1 + n % 2}.so", f"{folder}/{n}.so") for n in range(6)]
    return [ctypes.CDLL(path).ncclCommFinalize(None) for path in paths]


def another_wrapper():
    nccl = load("nccl_copy2")
    return [nccl.made_up_by_the_wrapper(), nccl.ncclCommFinalize(None)]


def creates_communicator(name, open_trace):
    nccl = load(name)
    if open_trace == "yes":
        ctypes.CDLL("libnccl.so.2").ncclCommInitAll(ctypes.byref(ctypes.c_void_p()), 1, None)
    if hasattr(nccl, "ncclCommInitAll"):
        nccl.ncclCommInitAll(None, 0, None)
    return [nccl.create_communicator(), nccl.create_communicator()]


def real_nccl(path):
    """Only calls that fail or are local, so that it needs no GPU and opens no socket."""
    nccl = ctypes.CDLL(path)
    version, handle = ctypes.c_int(), ctypes.c_void_p(8)
    nccl.ncclGetVersion(ctypes.byref(version))
    return {
        "version": version.value,
        "groups": [nccl.ncclGroupStart(), nccl.ncclGroupEnd(), nccl.ncclGroupEnd()],
        "null handle": [bcast(nccl), nccl.ncclCommDestroy(None), nccl.ncclCommSplit(None, 0, 0, None, None)],
        "no devices": [nccl.ncclCommInitAll(ctypes.byref(handle), -1, None), handle.value],
    }


def is_redirected(path, *symbols):
    """The symbols of the library that lead elsewhere than their twins for profilers, which are never hooked."""
    nccl = ctypes.CDLL(path)

    def address(symbol):
        return ctypes.cast(getattr(nccl, symbol), ctypes.c_void_p).value

    return [symbol for symbol in symbols if address(symbol) != address("p" + symbol)]


print(json.dumps(globals()[sys.argv[2]](*sys.argv[3:])))
