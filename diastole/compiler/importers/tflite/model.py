"""A TFLite graph as plain data."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import numpy.typing as npt

Array = npt.NDArray[Any]
STORED_TYPES = frozenset(
    {"float16", "float32", "float64", "bool", "int8", "int16", "int32", "int64"}
    | {"uint8", "uint16", "uint32", "uint64"}
)
"""The element types that NumPy stores as the file does."""
PACKED_BITS = {"int4": 4, "uint4": 4, "int2": 2}
"""The types of which a byte holds several elements."""
LOOKUPS = {"GATHER": (0, 1), "EMBEDDING_LOOKUP": (1, 0)}
"""The positions of the table and of the indices."""


@dataclass(frozen=True, eq=False)
class Tensor:
    """Tensors compare by identity, and their names are unique in a graph."""

    index: int
    name: str
    shape: tuple[int, ...]
    dtype: str
    """The schema's name in lower case, which is NumPy's for `STORED_TYPES`."""
    signature: tuple[int, ...] = ()
    """The shape with -1 for each dynamic dimension; may be empty."""
    scales: Array = field(default_factory=lambda: np.empty(0, np.float32))
    """float32: none, one, or an array that broadcasts against the tensor, in its rank."""
    zero_points: Array = field(default_factory=lambda: np.empty(0, np.int64))
    """One, or in the shape of the scales."""
    data: Array | None = None
    """A constant's values, dense and in its shape. Packed types are int8, and others raw bytes."""
    variable: bool = False
    obstacle: str | None = None
    """Why no translation may use the tensor, if none may."""
    in_file: bool = True
    """Whether LiteRT finds the `data` in the model's file."""

    def has_grid_of(self, other: Tensor) -> bool:
        """Whether a stored value means the same in both."""
        pairs = (self.scales, other.scales), (self.zero_points, other.zero_points)
        return self.dtype == other.dtype and all(np.array_equal(*pair) for pair in pairs)


@dataclass(frozen=True, eq=False)
class Operator:
    """A node of a graph."""

    index: int
    kind: str
    """The schema's name, such as CONV_2D; for a custom operator, `CUSTOM:` and its code."""
    name: str
    """Unique, for messages and as the layer's name."""
    inputs: tuple[Tensor | None, ...]
    """None stands for an optional input that is left out."""
    outputs: tuple[Tensor, ...]
    options: Mapping[str, Any] = field(default_factory=dict)
    """The fields that are not at their defaults, in snake case. Enumerations are numbers."""
    intermediates: tuple[Tensor, ...] = ()
    """They hold only the scales of values inside the operator."""
    subgraphs: Mapping[str, Model] = field(default_factory=dict)
    """By their role, such as `cond` and `body`."""
    obstacle: str | None = None
    """Why it may not be translated, if it may not."""

    @property
    def is_stateful(self) -> bool:
        """Whether it, or anything that it calls, touches a variable."""
        return any(tensor.variable or tensor.dtype == "resource" for tensor in self._all_operands())

    @property
    def uses_resources(self) -> bool:
        return any(tensor.dtype == "resource" for tensor in self._all_operands())

    def _all_operands(self) -> list[Tensor]:
        inner = [
            operator for graph in self.subgraphs.values() for operator in graph.every_operator()
        ]
        return [tensor for operator in (self, *inner) for tensor in operator.inputs if tensor]


@dataclass(frozen=True, eq=False)
class Model:
    """One graph of a file, with its operators in an order in which they can run."""

    path: str
    contents: bytes
    index: int
    tensors: tuple[Tensor, ...]
    operators: tuple[Operator, ...]
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]

    def with_constants(self, values: Mapping[Tensor, Array]) -> Model:
        """The graph in which some inputs are constants instead."""
        fixed = {
            x: replace(x, shape=data.shape, data=data, in_file=False) for x, data in values.items()
        }
        return self.with_inputs_replaced(fixed)

    def with_inputs_replaced(self, others: Mapping[Tensor, Tensor]) -> Model:
        """The graph in which other tensors, which are no inputs, stand for some inputs."""
        if not others:
            return self
        return replace(
            self,
            tensors=tuple(others.get(tensor, tensor) for tensor in self.tensors),
            operators=tuple(
                replace(operator, inputs=tuple(x and others.get(x, x) for x in operator.inputs))
                for operator in self.operators
            ),
            inputs=tuple(tensor for tensor in self.inputs if tensor not in others),
            outputs=tuple(others.get(tensor, tensor) for tensor in self.outputs),
        )

    @cached_property
    def graphs(self) -> list[Model]:
        """This one and all that it calls."""
        called = (inner for operator in self.operators for inner in operator.subgraphs.values())
        return list(dict.fromkeys([self, *(graph for inner in called for graph in inner.graphs)]))

    def every_operator(self) -> list[Operator]:
        return [operator for graph in self.graphs for operator in graph.operators]

    @cached_property
    def readers(self) -> dict[Tensor, list[Operator]]:
        found: dict[Tensor, list[Operator]] = {}
        for operator in self.operators:
            for tensor in dict.fromkeys(filter(None, operator.inputs)):
                found.setdefault(tensor, []).append(operator)
        return found

    @cached_property
    def makers(self) -> dict[Tensor, Operator]:
        return {tensor: operator for operator in self.operators for tensor in operator.outputs}

    @cached_property
    def index_operators(self) -> frozenset[Operator]:
        """Arithmetic on integer inputs on its way to a lookup, such as Keras's wrapping of ids."""
        stored = {tensor for tensor in self.tensors if tensor.data is not None}
        tokens = {x for x in self.inputs if x.dtype in ("int32", "int64")}
        arithmetic = []
        for operator in self.operators:
            varying = {x for x in operator.inputs if x and x not in stored}
            plain = all(y.dtype in ("int32", "int64", "bool") for y in operator.outputs)
            if varying and varying <= tokens and plain and operator.kind not in ("SHAPE", "RANK"):
                tokens.update(operator.outputs)
                arithmetic.append(operator)
        lookups = [o.inputs[:2] for o in self.operators if o.kind in LOOKUPS]
        indices = {x for operands in lookups if not stored.isdisjoint(operands) for x in operands}
        found = set()
        for operator in reversed(arithmetic):
            if not indices.isdisjoint(operator.outputs):
                indices.update(operator.inputs)
                found.add(operator)
        return frozenset(found)
