"""The file's tables, through the classes that the `tflite` package generates from the schema.

That package lags behind the schema, so the newer fields are read by their slots.
"""

import re
import struct
from functools import cache
from types import SimpleNamespace
from typing import Any

import numpy as np
import tflite
from flatbuffers.table import Table

from diastole.compiler.importers.tflite.model import Array

_MAX_NAME_BYTES = 1 << 16
_MAX_LISTED_OPTIONS = 1 << 14
_EMPTY_TABLE = struct.pack("<HHi", 4, 4, 4), 4
"""The bytes and the position of a table without fields, whose accessors give the defaults."""


class DamageError(Exception):
    """The file contradicts itself. The message says how."""


class Slots:
    """A table's fields by their number in the schema."""

    def __init__(self, table: Any) -> None:
        self._table = getattr(table, "_tab", table)

    def number(self, slot: int, code: str = "i") -> int:
        """`code` is the `struct` module's for the field's type."""
        at = self._position(slot)
        return int(struct.unpack_from(f"<{code}", self._table.Bytes, at)[0]) if at else 0

    def text(self, slot: int) -> str:
        at = self._position(slot)
        return text(self._table.String(at) if at else None)

    def integers(self, slot: int) -> list[int]:
        start, count = self._vector(slot)
        return list(np.frombuffer(self._table.Bytes, "<i4", count, start).tolist())

    def tables(self, slot: int) -> list["Slots"]:
        start, count = self._vector(slot)
        places = [self._table.Indirect(start + 4 * entry) for entry in range(count)]
        return [Slots(Table(self._table.Bytes, place)) for place in places]

    def used_from(self, first: int) -> list[int]:
        """The slots from `first` on that hold something."""
        contents, position = self._table.Bytes, self._table.Pos
        directory = position - struct.unpack_from("<i", contents, position)[0]
        count = struct.unpack_from("<H", contents, directory)[0] // 2 - 2
        return [slot for slot in range(first, count) if self._position(slot)]

    def _position(self, slot: int) -> int:
        offset = self._table.Offset(4 + 2 * slot)
        return int(offset and self._table.Pos + offset)

    def _vector(self, slot: int) -> tuple[int, int]:
        offset = self._table.Offset(4 + 2 * slot)
        return (self._table.Vector(offset), self._table.VectorLen(offset)) if offset else (0, 0)


def union_member(kind: str, table: Any) -> Any:
    """The table of a union, as the generated class with the name `kind`."""
    member = getattr(tflite, kind)()
    member.Init(table.Bytes, table.Pos)
    return member


def options(union: Any, code: int, table: Any) -> dict[str, Any]:
    """The fields of an options table that differ from their defaults."""
    kind, found = names(union).get(code), {}
    if table is not None and code and kind:
        member = union_member(kind, table)
        for name, (getter, default) in _fields(kind).items():
            value = getattr(member, getter)()
            if isinstance(value, np.ndarray):
                found[name] = tuple(value[:_MAX_LISTED_OPTIONS].tolist())
            elif value != default:
                found[name] = value
    return found


def new_options(union: Any, code: int, table: Any) -> list[str]:
    """The fields of an options table that hold something, but that the package does not know."""
    if table is None or not code:
        return []
    kind = names(union).get(code)
    slots = Slots(table).used_from(_slot_count(kind) if kind else 0)
    return [f"field {slot} of {kind or 'a new table'}" for slot in slots]


@cache
def names(enumeration: Any) -> dict[int, str]:
    return {value: name for name, value in vars(enumeration).items() if isinstance(value, int)}


def vector(found: Any) -> Array:
    """The generated accessors give 0 for a vector that is absent."""
    return found if isinstance(found, np.ndarray) else np.empty(0, np.int32)


def text(found: bytes | None) -> str:
    name = (found or b"")[:_MAX_NAME_BYTES].decode(errors="replace")
    return name if name.isprintable() else "".join(c if c.isprintable() else "?" for c in name)


@cache
def _fields(kind: str) -> dict[str, tuple[str, Any]]:
    """Each field of a generated class, with the method that reads it whole and its default."""
    empty = union_member(kind, Table(*_EMPTY_TABLE))
    getters = [
        name
        for name, method in vars(type(empty)).items()
        if hasattr(method, "__code__") and method.__code__.co_argcount == 1
        if not name.endswith(("Length", "IsNone"))
    ]
    return {
        _snake_case(getter.removesuffix("AsNumpy")): (getter, getattr(empty, getter)())
        for getter in getters
    }


@cache
def _slot_count(kind: str) -> int:
    """The generated code tells it only to a builder, when it starts a table."""
    told: list[int] = []
    getattr(tflite, f"{kind}Start")(SimpleNamespace(StartObject=told.append))
    return told[0]


def _snake_case(name: str) -> str:
    return re.sub(r"(?<!^)(?=[A-Z])", "_", name).lower()
