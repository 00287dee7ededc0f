"""Keeps our own errors from the job, and the job's tensor subclasses and modes from our code."""

from __future__ import annotations

import functools
import inspect
import signal
import traceback
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

Function = Callable[..., object]

# Given by the library. It puts a sentence into the report.
reporters: list[Callable[[str], None]] = []
lost: set[str] = set()
# Where the framework lets a job intercept the methods of tensors, this turns that off.
shield: list[Callable[[], AbstractContextManager[object]]] = [nullcontext]


def raised_by_signal_handler(error: Exception) -> bool:
    handlers = [signal.getsignal(number) for number in signal.valid_signals()]
    functions: list[Any] = [getattr(handler, "func", handler) for handler in handlers if callable(handler)]
    codes = {
        getattr(function if inspect.isroutine(function) else function.__call__, "__code__", None)
        for function in functions
    }
    return any(frame.f_code in codes for frame, _ in traceback.walk_tb(error.__traceback__))


def guard(function: Function, on_error: Callable[[str], object], detail: str = "") -> Function:
    @functools.wraps(function)
    def guarded(*arguments: Any) -> object:
        if detail in lost:
            return None
        try:
            with shield[0]():
                return function(*arguments)
        except Exception as error:
            if raised_by_signal_handler(error):
                raise
            return on_error(f"{type(error).__name__} in {function.__name__}")

    return guarded


def entry_point(function: Function) -> Function:
    """An error comes back as a string, and ends the use of the whole adapter."""
    return guard(function, str)


def reads(detail: str) -> Callable[[Function], Function]:
    """An error loses only that detail, and the report says so."""

    def lose(reason: str) -> None:
        lost.add(detail)
        reporters[0](f"{detail} are not seen in this version ({reason})")

    return lambda function: guard(function, lose, detail)
