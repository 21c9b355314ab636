"""One ONNX node as its translation sees it: checked access to operands and attributes."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
import onnx
from onnx import AttributeProto

from diastole.compiler.importers.floating import indexing, ops
from diastole.compiler.importers.floating.graph import Builder, Operands, Value, axis_of
from diastole.compiler.importers.floating.ops import InvalidError, require
from diastole.compiler.importers.onnx.reader import text

_T = TypeVar("_T")
_MOST_LISTED = 1 << 16


@dataclass(frozen=True)
class Node(Operands):
    kind: str
    types: tuple[str, ...]
    """The operands' element types."""
    attributes: Mapping[str, Any]
    outputs: int
    opset: int
    b: Builder
    notes: list[str]
    consulted: set[str] = field(default_factory=set)
    """The attributes that the translation has looked at."""
    read: set[int] = field(default_factory=set)
    """The positions of the operands that it has looked at."""

    def optional(self, position: int) -> Value | None:
        self.read.add(position)
        return super().optional(position)

    def ignore(self, *attributes: str, operands: Sequence[int] = ()) -> None:
        """Say that these cannot change the results that are translated."""
        self.consulted.update(attributes)
        self.read.update(operands)

    def attribute(self, name: str, default: Any = None) -> Any:
        self.consulted.add(name)
        return self.attributes.get(name, default)

    def passed_over(self) -> str | None:
        """Something that the translation has not read, and that may change what the node means."""
        for position, operand in enumerate(self.inputs):
            if operand and position not in self.read:
                return f"operand {position + 1}"
        for name in sorted(set(self.attributes) - self.consulted - {"stash_type"}):
            # The type in which statistics are summed aside, only a default is sure to be harmless.
            known = onnx.defs.get_schema(self.kind).attributes if onnx.defs.has(self.kind) else {}
            default = plain_attribute(known[name].default_value) if name in known else None
            if repr(self.attributes[name]) != repr(default):
                return f"attribute {name!r}"
        return None

    def _attribute(self, name: str, kind: type[_T], default: _T | None) -> _T:
        found = self.attribute(name, default)
        if not isinstance(found, kind):
            fault = "is missing" if found is None else "has the wrong type"
            raise InvalidError(f"attribute {name!r} {fault}")
        return found

    def integer(self, name: str, default: int | None = None) -> int:
        return self._attribute(name, int, default)

    def text(self, name: str, default: str | None = None) -> str:
        return self._attribute(name, str, default)

    def real(self, name: str, default: float | None = None, position: int | None = None) -> float:
        """An attribute, or the constant operand at `position` that later opsets make of it."""
        if position is not None and (operand := self.optional(position)) and operand.size:
            require(operand.size == 1, f"its {name} is not a scalar")
            return float(operand.data.item())
        found = self._attribute(name, float, default)
        require(not math.isnan(found), f"attribute {name!r} is NaN")
        return found

    def integers(
        self, name: str, default: Sequence[int] | None = None, position: int | None = None
    ) -> tuple[int, ...]:
        """An attribute, or the constant operand at `position` that later opsets make of it."""
        if position is not None and (operand := self.optional(position)):
            data = operand.data
            require(data.dtype.kind in "iu" and data.size <= _MOST_LISTED, f"bad {name} operand")
            return tuple(np.ravel(data).tolist())
        found = self._attribute(name, list, None if default is None else list(default))
        require(all(isinstance(item, int) for item in found), f"{name!r} does not hold integers")
        return tuple(found)

    def axis(self, default: int | None = None) -> int:
        """The attribute `axis`, as a dimension of the first operand."""
        return axis_of(self.integer("axis", default), self.x.rank)

    def rows(self, position: int, indices: Value) -> Value:
        """Rows of the table at `position`: an embedding lookup, if the host has the indices."""
        table = self[position]
        require(table.rank == 2 and table.size, "a table is not a matrix")
        if isinstance(table.op, ops.Constant) and isinstance(indices.op, ops.Source):
            label = f"Gather {self.b.layer}:{position}"
            return self.b.node(ops.Embedding(table.op, label), indices)
        return indexing.gather(self.b, table, 0, indices)

    def image(self) -> Value:
        """The first operand, channels-last."""
        require(self.x.rank >= 3, "its input has no spatial dimension")
        return self.b.move_axis(self.x, 1, -1)

    def channels_first(self, image: Value) -> Value:
        return self.b.move_axis(image, -1, 1)

    def per_channel(self, position: int) -> Value:
        """A vector operand, shaped to broadcast along dimension 1 of the first."""
        return self.b.reshape(self[position], (-1, *[1] * (self.x.rank - 2)))


def plain_attribute(attribute: AttributeProto) -> Any:
    match attribute.type:
        case AttributeProto.INT:
            return attribute.i
        case AttributeProto.FLOAT:
            return attribute.f
        case AttributeProto.STRING:
            return text(attribute.s)
        case AttributeProto.INTS | AttributeProto.FLOATS:
            return list(attribute.ints or attribute.floats)
        case AttributeProto.STRINGS:
            return [text(item) for item in attribute.strings]
    return attribute


Translation = Callable[[Node], Value | Sequence[Value | None]]
"""None stands for a result that is not translated."""
