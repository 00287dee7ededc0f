"""What each of this Python's opcodes does to the flow of control, so that the library needs no table of versions."""

from __future__ import annotations

import dis
import opcode
from typing import NamedTuple

UNKNOWN, PLAIN, EXTENDS_ARGUMENT, JUMPS = range(4)  # Opcode::Role
CONDITIONAL, ALWAYS, HANDLER, RETURNS, RAISES, YIELDS = range(1, 7)  # trace::JumpKind

# SEND leads into the loop in which an `await` spins, which is no loop of the program's.
KINDS = {
    **dict.fromkeys(("JUMP_ABSOLUTE", "JUMP_FORWARD", "JUMP_BACKWARD", "JUMP_BACKWARD_NO_INTERRUPT", "SEND"), ALWAYS),
    **dict.fromkeys(("SETUP_FINALLY", "SETUP_WITH", "SETUP_ASYNC_WITH"), HANDLER),
    **dict.fromkeys(("RETURN_VALUE", "RETURN_CONST"), RETURNS),
    # Few `with` blocks swallow an exception, so none is taken to.
    **dict.fromkeys(("RAISE_VARARGS", "RERAISE", "WITH_EXCEPT_START"), RAISES),
    "YIELD_VALUE": YIELDS,
}


class Opcode(NamedTuple):
    """See Opcode in inspect/python_code.h."""

    role: int
    kind: int = 0
    direction: int = 0
    caches: int = 0


def describe(name: str) -> Opcode:
    """Running code is specialized or instrumented in place. Such an opcode acts as the one that it replaced."""
    name = getattr(dis, "deoptmap", {}).get(name, name).removeprefix("INSTRUMENTED_")
    if name not in dis.opmap or name == "ENTER_EXECUTOR":
        return Opcode(UNKNOWN)
    number = dis.opmap[name]
    sizes = getattr(opcode, "_inline_cache_entries", {})
    caches = sizes[number] if isinstance(sizes, list) else sizes.get(name, 0)
    if name != "END_ASYNC_FOR" and (name in KINDS or number in dis.hasjrel or number in dis.hasjabs):
        direction = 0 if number in dis.hasjabs else -1 if "BACKWARD" in name else 1
        return Opcode(JUMPS, KINDS.get(name, CONDITIONAL), direction, caches)
    # In Python 3.11 either PRECALL or the CALL after it makes the call, so the two count as one instruction.
    return Opcode(EXTENDS_ARGUMENT if name in ("EXTENDED_ARG", "PRECALL") else PLAIN, caches=caches)


def describe_opcodes() -> list[Opcode]:
    names = {number: name for name, number in getattr(dis, "_all_opmap", dis.opmap).items()}
    return [describe(names.get(number, "")) for number in range(256)]
