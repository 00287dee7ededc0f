"""Jobs over other libraries than PyTorch. In a faulty one, the last rank is at fault.

library_jobs.py list FOLDER                    writes there which are installed, each with its version
library_jobs.py LIBRARY healthy|faulty FOLDER  starts the ranks on the loopback interface
"""

from __future__ import annotations

import ctypes
import importlib.metadata
import importlib.util
import json
import os
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

RANKS = 3
STEPS = 4
FAULTY_STEP = 2


def version_of(*distributions: str) -> str:
    for name in distributions:
        try:
            return f"{name} {importlib.metadata.version(name)}"
        except importlib.metadata.PackageNotFoundError:
            continue
    return distributions[0]


def find_mpiexec() -> str | None:
    return shutil.which("mpiexec", path=os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()]))


def find_oneccl() -> Path | None:
    folders = [Path(sys.prefix, "lib"), *map(Path, filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":")))]
    return next((path for folder in folders if (path := folder / "libccl.so.2").exists()), None)


def list_installed() -> dict[str, str]:
    found = {}
    if importlib.util.find_spec("mpi4py") and (mpiexec := find_mpiexec()):
        found["mpi"] = f"{version_of('mpi4py')} with {mpiexec}"
    if importlib.util.find_spec("paddle"):
        found["paddle"] = version_of("paddlepaddle", "paddlepaddle-gpu")
    if oneccl := find_oneccl():
        found["oneccl"] = str(oneccl)
    if importlib.util.find_spec("torch"):
        found["pytorch"] = version_of("torch")
    return found


def run_mpi(is_faulty: bool) -> None:
    from mpi4py import MPI

    world = MPI.COMM_WORLD
    for step in range(STEPS):
        if is_faulty and (world.rank, step) == (RANKS - 1, FAULTY_STEP):
            world.Bcast(bytearray(8))  # blamed
        world.Allreduce(MPI.IN_PLACE, [bytearray(8), MPI.INT])


def run_paddle(is_faulty: bool) -> None:
    import paddle

    class Net(paddle.nn.Layer):
        def __init__(self) -> None:
            super().__init__()
            self.body = paddle.nn.Linear(4, 4)
            self.surface_head = paddle.nn.Linear(4, 3)

        def forward(self, has_surface: bool) -> paddle.Tensor:
            hidden = self.body(paddle.ones([2, 4]))
            return (self.surface_head(hidden) if has_surface else hidden).sum()

    paddle.distributed.init_parallel_env()
    model = paddle.DataParallel(Net())
    for step in range(STEPS):
        loss = model(not is_faulty or (paddle.distributed.get_rank(), step) != (RANKS - 1, FAULTY_STEP))
        loss.backward()  # blamed
    paddle.distributed.barrier()


class UniqueId(ctypes.Structure):
    _fields_ = (("data", ctypes.c_ubyte * 4096),)


def run_oneccl(is_faulty: bool) -> None:
    oneccl, rank = ctypes.CDLL(str(find_oneccl())), int(os.environ["RANK"])
    unique_id, published = UniqueId(), Path(sys.argv[3], "oneccl-id")
    if rank == 0:
        oneccl.onecclGetUniqueId(ctypes.byref(unique_id))
        published.with_suffix(".new").write_bytes(unique_id)
        published.with_suffix(".new").rename(published)
    while not published.exists():
        time.sleep(0.02)
    communicator, data, count, float32 = ctypes.c_void_p(), (ctypes.c_float * 4)(), ctypes.c_size_t(4), 7
    unique_id = UniqueId.from_buffer_copy(published.read_bytes())
    if error := oneccl.onecclCommInitRank(ctypes.byref(communicator), ctypes.c_size_t(RANKS), unique_id, rank):
        sys.exit(f"onecclCommInitRank returned {error}")
    for step in range(STEPS):
        if is_faulty and (rank, step) == (RANKS - 1, FAULTY_STEP):
            oneccl.onecclBroadcast(data, data, count, float32, 0, communicator, None)  # blamed
        oneccl.onecclAllReduce(data, data, count, float32, 0, communicator, None)
    oneccl.onecclCommDestroy(communicator)


def variables_of(library: str, rank: int, port: int) -> dict[str, object]:
    if library == "paddle":
        return {
            "PADDLE_DISTRI_BACKEND": "gloo",
            "PADDLE_TRAINER_ID": rank,
            "PADDLE_TRAINERS_NUM": RANKS,
            "PADDLE_MASTER": f"127.0.0.1:{port}",
            "PADDLE_CURRENT_ENDPOINT": f"127.0.0.1:{port + rank}",
            "PADDLE_TRAINER_ENDPOINTS": ",".join(f"127.0.0.1:{port + other}" for other in range(RANKS)),
        }
    folder = Path(str(find_oneccl())).parent
    return {
        "RANK": rank,
        "WORLD_SIZE": RANKS,
        "CCL_LOCAL_RANK": rank,
        "CCL_LOCAL_SIZE": RANKS,
        "CCL_PROCESS_LAUNCHER": "none",
        "CCL_PLUGIN": "ONECCL_LEGACY_CPU",
        "CCL_ATL_TRANSPORT": "ofi",
        "CCL_KVS_IFACE": "lo",
        "CCL_WORKER_AFFINITY": ",".join([str(min(os.sched_getaffinity(0)))] * RANKS),
        "FI_PROVIDER": "tcp",
        "FI_TCP_IFACE": "lo",
        "FI_PROVIDER_PATH": os.environ.get("FI_PROVIDER_PATH", f"{folder}:{folder}/libfabric"),
        "LD_LIBRARY_PATH": ":".join(filter(None, [str(folder), os.environ.get("LD_LIBRARY_PATH")])),
    }


def launch(library: str) -> int:
    command = [sys.executable, *sys.argv, "rank"]
    if library == "mpi":
        variables = {
            **dict.fromkeys(("OMPI_ALLOW_RUN_AS_ROOT", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM"), "1"),
            **dict.fromkeys(("OMPI_MCA_btl_tcp_if_include", "OMPI_MCA_oob_tcp_if_include", "FI_TCP_IFACE"), "lo"),
            "OMPI_MCA_rmaps_base_oversubscribe": "1",
            "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
            "HYDRA_IFACE": "lo",
        }
        return subprocess.call([str(find_mpiexec()), "-n", str(RANKS), *command], env=os.environ | variables)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    environments = [
        {name: str(value) for name, value in variables_of(library, rank, port).items()} for rank in range(RANKS)
    ]
    ranks = [subprocess.Popen(command, env=os.environ | variables) for variables in environments]
    return max([rank.wait() != 0 for rank in ranks])


if sys.argv[1] == "list":
    Path(sys.argv[-1], "rank-0.json").write_text(json.dumps(list_installed()))
elif sys.argv[-1] == "rank":
    {"mpi": run_mpi, "paddle": run_paddle, "oneccl": run_oneccl}[sys.argv[1]](sys.argv[2] == "faulty")
else:
    sys.exit(launch(sys.argv[1]))
