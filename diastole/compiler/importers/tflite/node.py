"""An operator as its translation sees it, in a model of either kind."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Generic

from diastole.compiler.importers.floating.graph import axis_of
from diastole.compiler.importers.floating.ops import (
    InvalidError,
    Pads,
    Shape,
    UnsupportedError,
    require,
)
from diastole.compiler.importers.tflite.model import Array, Operator, Tensor
from diastole.compiler.importers.tflite.translation import Translation, V

CLAMPS = {0: (-math.inf, math.inf), 1: (0, math.inf), 2: (-1, 1), 3: (0, 6)}
"""The real range that each fused activation keeps: none, RELU, RELU_N1_TO_1 and RELU6."""
TANH = 4
"""The one other fused activation that is translated."""
MAX_LISTED_POSITIONS = 1 << 20
"""The most entries of a list of positions that importing works out, such as a resized side."""


_HARMLESS_OPTIONS = {
    *("depth_multiplier", "num", "num_splits", "values_count", "new_shape"),
    *("in_data_type", "out_data_type", "out_type", "output_type", "asymmetric_quantize_inputs"),
}
"""They repeat what the operands say, or tell only how LiteRT approximates a float product."""


@dataclass(frozen=True)
class Node(ABC, Generic[V]):
    """Operands go by position. `suffix` tells apart the DSL's tensors of one operator."""

    graph: Translation[V]
    operator: Operator
    _asked: set[str] = field(default_factory=set, init=False)
    _written: dict[Tensor, V] = field(default_factory=dict, init=False)

    @property
    def name(self) -> str:
        return self.operator.name

    @property
    def kind(self) -> str:
        return self.operator.kind

    @property
    def result(self) -> Tensor:
        return self.operator.outputs[0]

    def option(self, name: str, default: Any = 0) -> Any:
        """`default` must be the schema's."""
        self._asked.add(name)
        return self.operator.options.get(name, default)

    def write(self, position: int, value: V) -> None:
        """Give an operand that is a variable its next value."""
        require(self.operand(position).variable, f"operand {position} is not a variable")
        self._written[self.operand(position)] = value

    def results(self, made: V | Sequence[V]) -> dict[Tensor, V]:
        """All that the operator writes, unless its translation has passed over an option."""
        if unread := sorted(self.operator.options.keys() - self._asked - _HARMLESS_OPTIONS):
            raise UnsupportedError(f"its option {unread[0]!r} is not translated")
        values, count = made if isinstance(made, Sequence) else [made], len(self.operator.outputs)
        require(len(values) == count, f"it has {count} results, not {len(values)}")
        return dict(zip(self.operator.outputs, values, strict=True)) | self._written

    def has(self, position: int) -> bool:
        return position < len(self.operator.inputs) and self.operator.inputs[position] is not None

    def operand(self, position: int) -> Tensor:
        if not self.has(position) or (tensor := self.operator.inputs[position]) is None:
            raise InvalidError(f"operand {position} is missing")
        return tensor

    def ranked(self, position: int, rank: int) -> V:
        value = self[position]
        found = list(value.shape)
        require(len(found) == rank, f"operand {position} needs {rank} dimensions, not {found}")
        return value

    def shape(self, position: int) -> Shape:
        return self.graph.shape(self.operand(position))

    def constant(self, position: int) -> Array:
        return self.graph.constant(self.operand(position))

    def integers(self, position: int, count: int | None = None) -> list[int]:
        """A constant operand that says what to do, such as a shape, as a flat list."""
        values = self.constant(position)
        fits = values.size <= MAX_LISTED_POSITIONS if count is None else values.size == count
        wanted = f"operand {position} must hold {count or 'a list of'} integers"
        require(fits and values.dtype.kind in "iu", wanted)
        return list(values.reshape(-1).tolist())

    def axis(self, position: int, rank: int) -> int:
        """The one dimension that an operand names."""
        return axis_of(self.integers(position, count=1)[0], rank)

    def parts(self) -> list[V]:
        """Every operand, ready to be joined into the result."""
        return [self[position] for position in range(max(len(self.operator.inputs), 1))]

    @abstractmethod
    def __getitem__(self, position: int) -> V: ...

    @abstractmethod
    def literal(self, values: Array) -> V: ...

    @abstractmethod
    def reshape(self, x: V, shape: Sequence[int]) -> V:
        """One side may be -1, for whatever is left."""

    @abstractmethod
    def transpose(self, x: V, order: Sequence[int]) -> V: ...

    @abstractmethod
    def crop(self, x: V, spans: Sequence[range], suffix: str = "") -> V: ...

    @abstractmethod
    def pad(self, x: V, widths: Pads, fill_position: int | None = None, suffix: str = "") -> V:
        """Pad with the number in the operand at `fill_position`, or else with a real zero."""

    @abstractmethod
    def take(self, x: V, axis: int, indices: Array, suffix: str = "") -> V:
        """As NumPy's, for a flat array of indices."""

    @abstractmethod
    def gather(self, x: V, axis: int, indices: V) -> V:
        """As `take`, for indices of any shape that are computed."""

    @abstractmethod
    def take_points(self, x: V, indices: V, batch_rank: int) -> V:
        """`x[i, j, ...]` for each row `i, j` of `indices`. Both may start with the same batch."""

    @abstractmethod
    def concatenate(self, parts: Sequence[V], axis: int) -> V: ...

    @abstractmethod
    def tile(self, x: V, repeats: Sequence[int]) -> V: ...

    @abstractmethod
    def broadcast(self, x: V, shape: Shape) -> V: ...
