"""Finds where a model's code is written. A framework that runs the loop leaves none of it on the stack in backward.

This reads classes and code objects only, so that nothing of the job's runs.
"""

from __future__ import annotations

import dis
import functools
import types
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

NONE, ACCELERATE, TRAINER, LIGHTNING, LIGHTNING_SPAWN, LIGHTNING_FORK, PADDLE = range(1, 8)  # trace::Framework
LIGHTNING_BY_START_METHOD = {"spawn": LIGHTNING_SPAWN, "fork": LIGHTNING_FORK}
MOST_DEFINITIONS = 2048
MOST_DECORATORS = 8


class Line(NamedTuple):
    file: str
    function: str
    number: int


class Source(NamedTuple):
    """See trace::SourceEntry. Of the candidates for a function, the first that is the user's counts."""

    framework: int
    forward: list[Line]
    loss: list[Line]
    definitions: list[tuple[str, Line]]


def code_of(function: Any) -> types.CodeType | None:
    for _ in range(MOST_DECORATORS):
        if type(function) is functools.partial:
            function = function.func
        elif type(function) is types.MethodType:
            function = function.__func__
        elif type(function) is types.FunctionType and "__wrapped__" in vars(function):
            function = vars(function)["__wrapped__"]
    return function.__code__ if type(function) is types.FunctionType else None


def methods_of(kind: type, name: str) -> list[Any]:
    return [vars(owner)[name] for owner in kind.__mro__ if name in vars(owner)]


def first_lines(functions: list[Any]) -> list[Line]:
    return [Line(code.co_filename, code.co_name, code.co_firstlineno) for code in map(code_of, functions) if code]


def assignments_in(code: types.CodeType) -> Iterator[tuple[str, Line]]:
    """Each `self.name = ...`."""
    starts, number = dict(dis.findlinestarts(code)), code.co_firstlineno
    owner: Any = None
    for instruction in dis.get_instructions(code):
        number = starts.get(instruction.offset) or number
        if instruction.opname == "STORE_ATTR" and (owner,) == code.co_varnames[:1]:
            yield instruction.argval, Line(code.co_filename, code.co_name, number)
        if instruction.opname != "EXTENDED_ARG":
            loaded = instruction.argval if "LOAD_FAST" in instruction.opname or "DEREF" in instruction.opname else None
            owner = loaded[-1] if type(loaded) is tuple else loaded  # from 3.13 on, one instruction may load two


def definitions_in(model: Any, children: str) -> Iterator[tuple[str, Line]]:
    """The line that creates each module and parameter, from the outermost. A module keeps its own in `children`."""
    lines: dict[type, dict[str, Line]] = {}
    modules, seen = [("", model)], {id(model), id(None)}
    for prefix, module in modules:
        kind = type(module)
        if kind not in lines:
            codes = [code for code in map(code_of, reversed(methods_of(kind, "__init__"))) if code]
            lines[kind] = dict(
                pair for code in codes if "/torch/nn/" not in code.co_filename for pair in assignments_in(code)
            )
        for name, _ in (*getattr(module, children).items(), *module._parameters.items()):
            if name in lines[kind]:
                yield prefix + name, lines[kind][name]
        for name, child in getattr(module, children).items():
            if id(child) not in seen:
                seen.add(id(child))
                modules.append((prefix if name == "_orig_mod" else f"{prefix}{name}.", child))


def find_paddle_source(model: Any) -> Source:
    definitions = list(islice(definitions_in(model, "_sub_layers"), MOST_DEFINITIONS))
    return Source(PADDLE, first_lines(methods_of(type(model), "forward")[:1]), [], definitions)


def find_source(model: Any, trainer: Any, strategy: Any, accelerator: Any) -> Source:
    """The last three are Hugging Face's Trainer, Lightning's strategy and accelerate's, where they wrap the model."""
    definitions = list(islice(definitions_in(model, "_modules"), MOST_DEFINITIONS))
    if strategy is not None:
        step = first_lines(methods_of(type(model), "training_step"))
        return Source(
            LIGHTNING_BY_START_METHOD.get(vars(strategy).get("_start_method", ""), LIGHTNING), step, step, definitions
        )
    forward = first_lines(methods_of(type(model), "forward")[:1])
    if trainer is not None:
        losses = [*methods_of(type(trainer), "compute_loss"), vars(trainer).get("compute_loss_func")]
        return Source(TRAINER, forward, first_lines(losses) + forward, definitions)
    return Source(NONE if accelerator is None else ACCELERATE, forward, [], definitions)
