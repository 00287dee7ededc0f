"""Whether a marker behind a running kernel holds up another stream, where all streams share one hardware queue.

A kernel on one stream waits for a kernel on another, as a receive may wait for a send. Each has a marker before and
after it, as whyhang puts them around NCCL's.
"""

from __future__ import annotations

from collections.abc import Callable
from ctypes import c_uint64, c_void_p

import cuda_driver
from cuda_driver import MappedWord, call, launch
from rank_context import Rank

LONGEST_WAIT_NS = c_uint64(500_000_000)
TRIALS = 3

Marker = Callable[[c_void_p], None]


class Experiment:
    def __init__(self) -> None:
        self.gate, self.seen = MappedWord(), MappedWord()
        self.waiting, self.releasing = cuda_driver.new_stream(), cuda_driver.new_stream()

    def is_released(self, mark: Marker, is_open_already: bool = False) -> bool:
        self.gate.on_host.value, self.seen.on_host.value = is_open_already, 0
        mark(self.waiting)
        launch("wait_at_gate", 1, self.waiting, self.gate.address, self.seen.address, LONGEST_WAIT_NS)
        mark(self.waiting)
        mark(self.releasing)
        launch("open_gate", 1, self.releasing, self.gate.address)
        mark(self.releasing)
        call("cuCtxSynchronize")
        return self.seen.on_host.value != 0

    def try_marker(self, mark: Marker) -> str:
        try:
            # The first use of a kernel or a marker may wait for the device, so this one gives it nothing to wait for.
            if not self.is_released(mark, is_open_already=True):
                return "the kernel did not see an open gate"
            releases = sum(self.is_released(mark) for _ in range(TRIALS))
        except (RuntimeError, AttributeError) as error:  # an old driver lacks the function
            return str(error)
        return "free" if 2 * releases > TRIALS else "held"


def markers(rank: Rank) -> None:
    rank.join()  # the library now chooses its marker, and says which in the trace
    experiment, word = Experiment(), MappedWord()
    events = [cuda_driver.new_event() for _ in range(4)]

    def record_event(stream: c_void_p) -> None:
        events.append(events.pop(0))
        call("cuEventRecord", events[0], stream)

    def write_value(stream: c_void_p) -> None:
        call("cuStreamWriteValue32_v2", stream, word.address, 1, 0)

    rank.tell(no_marker=experiment.try_marker(lambda _: None))
    rank.tell(events=experiment.try_marker(record_event))
    rank.tell(stream_writes=experiment.try_marker(write_value))
    rank.leave()
