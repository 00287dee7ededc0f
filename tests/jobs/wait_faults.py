"""wait_faults.py SCENARIO: ranks that wait outside any collective, and ranks that only look so."""

import asyncio
import ctypes
import fcntl
import hashlib
import multiprocessing
import os
import queue
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
import torch.distributed as dist
from ranks import start

FOLDER = Path(os.environ["WHYHANG_DIR"])
LONG_S = 6.5  # twice the tests' timeout, after the time that the first look takes


def own_store():
    return dist.PrefixStore("own", dist.TCPStore(os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])))


def for_long():
    deadline = time.monotonic() + LONG_S
    while time.monotonic() < deadline:
        yield


def all_await_a_key():
    own_store().wait(["ready"])


def all_await_a_key_in_a_file():
    dist.FileStore(str(FOLDER / "store")).wait(["ready"])


def key_setter_has_left():
    if not is_last:
        own_store().get("ready")


def key_setter_awaits_its_queue():
    store = own_store()
    if is_last:
        store.set("ready", queue.Queue().get())
    store.wait(["ready"])


def all_poll_a_file():
    while not (FOLDER / "done").exists():
        time.sleep(0.02)


def all_poll_and_say_so():
    store = own_store()
    while not store.check(["ready"]):
        print("still waiting", flush=True)
        time.sleep(0.2)


def locks_are_taken_crosswise():
    with open(FOLDER / "a", "w") as first, open(FOLDER / "b", "w") as second:
        if rank == 1:
            first, second = second, first
        if not is_last:
            fcntl.flock(first, fcntl.LOCK_EX)
        dist.barrier()
        fcntl.flock(second, fcntl.LOCK_EX)


def writer_awaits_its_reader():
    if is_last:
        os.mkfifo(FOLDER / "pipe")
    dist.barrier()
    if rank > 0:
        with open(FOLDER / "pipe", "w" if is_last else "r") as pipe:
            if not is_last:
                pipe.read()
            dist.barrier()
    else:
        dist.barrier()


def upload(outbox):
    outbox.get()


def report_now_and_then():
    while True:
        time.sleep(0.3)


def thread_blocks_the_exit():
    threading.Thread(target=report_now_and_then, daemon=True).start()
    if is_last:
        threading.Thread(target=upload, args=(queue.Queue(),)).start()


def exit_handler_blocks():
    libc = ctypes.CDLL(None)
    if is_last:
        libc.on_exit(libc.pause, None)


def joins_a_stuck_pool():
    if is_last:
        ThreadPoolExecutor().submit(upload, queue.Queue()).result()
    dist.barrier()


class Shards(torch.utils.data.Dataset):
    def __init__(self, stuck_at):
        self.stuck_at = stuck_at

    def __len__(self):
        return 4

    def __getitem__(self, index):
        if index == self.stuck_at:
            queue.Queue().get()  # never filled
        return index


def worker_is_stuck():
    for _ in torch.utils.data.DataLoader(Shards(3 if is_last else None), num_workers=2):
        dist.barrier()


def all_workers_are_stuck():
    list(torch.utils.data.DataLoader(Shards(1), num_workers=2))


def script_is_stuck():
    if is_last:
        (FOLDER / "tool.py").write_text("import threading\nthreading.Event().wait()\n")
        subprocess.run([sys.executable, FOLDER / "tool.py"], check=True)
    dist.barrier()


def computes():
    for _ in for_long():
        hashlib.pbkdf2_hmac("sha256", b"", b"", 20000)


def child_computes():
    child = multiprocessing.get_context("fork").Process(target=computes)
    child.start()
    child.join()


def drip(write, close):
    for _ in for_long():
        write(b".")
        time.sleep(0.7)
    close()


def reads_a_slow_pipe():
    with subprocess.Popen(
        ["sh", "-c", "for _ in $(seq 9); do echo; sleep 0.7; done"], stdout=subprocess.PIPE
    ) as source:
        source.stdout.read()


def downloads_slowly():
    async def download(port):
        reader, _ = await asyncio.open_connection("127.0.0.1", port)
        await reader.read()

    server = socket.create_server(("127.0.0.1", 0))
    if os.fork() == 0:
        connection, _ = server.accept()
        drip(connection.send, lambda: os._exit(0))
    asyncio.run(download(server.getsockname()[1]))


def writes_a_checkpoint():
    with open(FOLDER / f"checkpoint-{rank}", "wb", buffering=0) as file:
        for _ in for_long():
            file.write(bytes(4096))
            time.sleep(0.2)


def one_computes_while_the_others_await_its_key():
    store = own_store()
    if is_last:
        computes()
        store.set("ready", "1")
    store.wait(["ready"])


def thread_drains_at_the_exit():
    if is_last:
        threading.Thread(target=drip, args=(lambda dot: os.write(1, dot), list)).start()


rank, size = start()
is_last = rank == size - 1
dist.barrier()
globals()[sys.argv[1]]()
