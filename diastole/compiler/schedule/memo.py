"""What has been worked out about a nest, kept for the next machine with the same engines.

A search compiles for hundreds of machines, and most differ only in their memories and queues. All
that is kept here follows from its key, so no program depends on what was compiled before it. It
refers to no tensor, and so keeps no workload alive.
"""

from collections.abc import Hashable
from typing import Any, Generic, TypeVar

from diastole.compiler.nest.nest import Nest
from diastole.dsa.hardware import Hardware

MOST_ENTRIES = 200_000
"""With so many, all are forgotten."""
_Value = TypeVar("_Value")
_KNOWN: dict[Hashable, Any] = {}


class Memo(Generic[_Value]):
    def __init__(self, name: str, nest: Nest, hardware: Hardware, *rest: Hashable) -> None:
        """`rest` is all else that the values depend on, beside their keys."""
        engines = hardware.rows, hardware.cols, hardware.vector_lanes, hardware.window_bytes
        ports = hardware.single_port_accumulator, hardware.second_shadow, hardware.early_start
        scope = name, nest.signature, engines, ports, rest
        self._scope = _KNOWN.setdefault(scope, object())
        """Stands for all that, and is quicker to compare."""

    def get(self, key: Hashable) -> _Value | None:
        return _KNOWN.get((self._scope, key))

    def put(self, key: Hashable, value: _Value) -> _Value:
        if len(_KNOWN) >= MOST_ENTRIES:
            forget()
        _KNOWN[self._scope, key] = value
        return value


def forget() -> None:
    _KNOWN.clear()
