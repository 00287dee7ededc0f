"""A hook gets no Python objects, so an adapter takes its arguments from the framework's own frames."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from typing import Any

NEAREST_FRAMES = 15


def locals_of(file: str, *names: str, due_in: str = "") -> Mapping[str, Any] | None:
    """Those of the nearest frame in that file of the framework's that has these names. No others are touched.

    If the function `due_in` is running and has no such names, the framework has changed, and that is an error.
    """
    frame = sys._getframe(1)
    for _ in range(NEAREST_FRAMES):
        if (caller := frame.f_back) is None:
            break
        frame, code = caller, caller.f_code
        if code.co_filename.endswith(file) and set(names).issubset(code.co_varnames + code.co_cellvars):
            found = frame.f_locals
            if all(map(found.__contains__, names)):
                return found
        elif code.co_name == due_in and code.co_filename.endswith(file):
            raise NameError(names)
    return None
