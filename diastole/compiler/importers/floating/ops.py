"""The operators of a real-valued graph: for each, the shape of its result and its meaning in NumPy.

The same `evaluate` folds constants at import and runs the float model for calibration.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np
import numpy.typing as npt

Array = npt.NDArray[Any]
Shape = tuple[int, ...]
Pads = tuple[tuple[int, int], ...]


class InvalidError(Exception):
    """A node contradicts its specification or its operands."""


class UnsupportedError(Exception):
    """A valid node that the accelerator cannot run."""


def require(condition: object, cause: str) -> None:
    if not condition:
        raise InvalidError(cause)


def compact(array: npt.ArrayLike) -> Array:
    """`array` with each dimension that it is broadcast along cut to one element."""
    array = np.asarray(array)
    return array[(*(slice(None) if step else slice(1) for step in array.strides), ...)]


def broadcast_shape(*shapes: Shape) -> Shape:
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        listed = " and ".join(str(list(shape)) for shape in shapes)
        raise InvalidError(f"shapes {listed} do not broadcast") from None


class Op:
    """By default the result has the broadcast shape of the operands."""

    def shape(self, *shapes: Shape) -> Shape:
        return broadcast_shape(*shapes)

    def evaluate(self, *arrays: Array) -> Array:
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class Source(Op):
    """An input of the model."""

    name: str
    dtype: str


@dataclass(frozen=True, eq=False)
class Carried(Op):
    """What a run, or a step of a loop, starts from: a state, or a row of a sequence."""

    integer_type: str | None = None
    """NumPy's name for its type, if it holds whole numbers."""


@dataclass(frozen=True, eq=False)
class HostCall:
    """A node left to the host. `kind`, `attributes`, `payload` and `macs` are its `Step`'s."""

    kind: str
    label: str
    operand_types: tuple[str, ...]
    results: tuple[tuple[Shape, str], ...]
    attributes: dict[str, Any] = field(default_factory=dict)
    payload: Callable[[], Array] | None = None
    macs: int = 0


@dataclass(frozen=True, eq=False)
class Hosted(Op):
    """Result number `position` of a node on the host."""

    call: HostCall
    position: int

    @property
    def dtype(self) -> str:
        return self.call.results[self.position][1]

    def shape(self, *shapes: Shape) -> Shape:
        return self.call.results[self.position][0]


@dataclass(frozen=True, eq=False)
class Constant(Op):
    """`data`; or, if the model holds it quantized, `(data - zero) * scale`, all of one rank."""

    data: Array
    scale: Array | None = None
    zero: Array | None = None

    @cached_property
    def real(self) -> Array:
        if self.scale is None or self.zero is None:
            return self.data
        kind = np.result_type(self.data, self.scale, np.float32)
        steps = compact(self.data).astype(kind) - self.zero.astype(kind)
        return np.broadcast_to(steps * self.scale, self.data.shape)

    def evaluate(self, *arrays: Array) -> Array:
        return self.real


@dataclass(frozen=True, eq=False)
class Apply(Op):
    """An elementwise function. Lowering knows the names in `ARITHMETIC` and tabulates others."""

    name: str
    function: Callable[..., Array]

    def evaluate(self, *arrays: Array) -> Array:
        return self.function(*arrays)


ARITHMETIC: dict[str, Callable[..., Array]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "max": np.maximum,
    "min": np.minimum,
    "less": np.less,
    "less_equal": np.less_equal,
    "equal": np.equal,
    "where": np.where,
}
COMPARISONS = ("less", "less_equal", "equal")


ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "half_even": np.rint,
    "half_up": lambda x: np.sign(x) * np.floor(np.abs(x) + 0.5),
    "half_down": lambda x: np.sign(x) * np.ceil(np.abs(x) - 0.5),
    "up": lambda x: np.sign(x) * np.ceil(np.abs(x)),
    "down": np.trunc,
    "ceil": np.ceil,
    "floor": np.floor,
}
"""Up and down mean away from zero and toward it."""


@dataclass(frozen=True)
class Quantize(Op):
    """`round(x / scale) + zero`, saturated to `dtype` or `limits`, as the model itself asks."""

    dtype: str
    limits: tuple[int, int] | None = None
    rounding: str | None = None
    """One of `ROUNDINGS`, applied after the zero point. Without one, ties may go either way."""

    def evaluate(self, *arrays: Array) -> Array:
        x, scale, zero = arrays
        steps = x.astype(np.float32) / scale.astype(np.float32)
        steps = ROUNDINGS[self.rounding](steps + zero) if self.rounding else np.rint(steps) + zero
        limits = self.limits or (np.iinfo(self.dtype).min, np.iinfo(self.dtype).max)
        return np.asarray(np.clip(steps, *limits), self.dtype)


@dataclass(frozen=True)
class Dequantize(Op):
    """`(x - zero) * scale`."""

    def evaluate(self, *arrays: Array) -> Array:
        x, scale, zero = arrays
        return np.asarray((x.astype(np.float32) - zero) * scale, np.float32)


@dataclass(frozen=True)
class Window:
    """A sliding window over the dimensions between the batch and the channels, which are last."""

    size: Shape
    strides: Shape
    dilations: Shape
    pads: Pads

    def output(self, shape: Shape) -> Shape:
        """The positions of the window in a tensor of `shape`."""
        rank = len(shape) - 2
        lengths = {len(self.size), len(self.strides), len(self.dilations), len(self.pads)}
        require(
            lengths == {rank}, f"its window does not have the input's {rank} spatial dimensions"
        )
        require(
            min((*self.size, *self.strides, *self.dilations), default=1) > 0,
            "its window sizes, strides and dilations must be positive",
        )
        require(all(min(pad) >= 0 for pad in self.pads), "its padding is negative")
        sides = tuple(
            (side + sum(pad) - dilation * (size - 1) - 1) // stride + 1
            for side, size, stride, dilation, pad in zip(
                shape[1:-1], self.size, self.strides, self.dilations, self.pads, strict=True
            )
        )
        require(min(sides, default=1) > 0, "its window is larger than its padded input")
        return sides

    def taps(self, x: Array, fill: float) -> Iterator[tuple[Shape, Array]]:
        """Each place in the window, with what it sees at every position."""
        sides = self.output(x.shape)
        padded = np.pad(x, ((0, 0), *self.pads, (0, 0)), constant_values=fill)
        for tap in itertools.product(*map(range, self.size)):
            spans = (
                slice(at * dilation, at * dilation + (side - 1) * stride + 1, stride)
                for at, dilation, side, stride in zip(
                    tap, self.dilations, sides, self.strides, strict=True
                )
            )
            yield tap, padded[(slice(None), *spans)]


@dataclass(frozen=True)
class Conv(Op):
    """`x[batch, *space, channels]` with `w[filters, *window, channels / groups]`."""

    window: Window
    groups: int

    def shape(self, *shapes: Shape) -> Shape:
        x, w = shapes
        require(w[1:-1] == self.window.size, "its weights do not have the shape of its window")
        require(
            self.groups > 0 and x[-1] == w[-1] * self.groups and w[0] % self.groups == 0,
            f"{x[-1]} channels do not fit {w[0]} filters of {w[-1]} in {self.groups} groups",
        )
        return x[0], *self.window.output(x), w[0]

    def evaluate(self, *arrays: Array) -> Array:
        x, w = (array.astype(np.float32, copy=False) for array in arrays)
        shape, depth = self.shape(x.shape, w.shape), w.shape[-1]
        total = np.zeros((self.groups, math.prod(shape[:-1]), len(w) // self.groups), np.float32)
        for tap, seen in self.window.taps(x, 0):
            weights = np.moveaxis(w, 0, -2)[tap].reshape(self.groups, -1, depth).transpose(0, 2, 1)
            rows = seen.reshape(-1, self.groups, depth).transpose(1, 0, 2)
            total += rows * weights if depth == 1 else rows @ np.ascontiguousarray(weights)
        return total.transpose(1, 0, 2).reshape(shape)


@dataclass(frozen=True)
class MatMul(Op):
    """Operands of one rank, at least two; leading dimensions broadcast."""

    def shape(self, *shapes: Shape) -> Shape:
        a, b = shapes
        require(a[-1] == b[-2], f"shapes {list(a)} and {list(b)} cannot be multiplied")
        return *broadcast_shape(a[:-2], b[:-2]), a[-2], b[-1]

    def evaluate(self, *arrays: Array) -> Array:
        a, b = (np.asarray(array, np.float32) for array in arrays)
        return np.asarray(a @ b)


@dataclass(frozen=True)
class Pool(Op):
    """The sum or maximum of each window. Padding adds nothing to either."""

    kind: Literal["sum", "max"]
    window: Window

    def shape(self, *shapes: Shape) -> Shape:
        return shapes[0][0], *self.window.output(shapes[0]), shapes[0][-1]

    def evaluate(self, *arrays: Array) -> Array:
        fill, combine = (0, np.add) if self.kind == "sum" else (-np.inf, np.maximum)
        total = np.full(self.shape(arrays[0].shape), fill, np.float32)
        for _, seen in self.window.taps(arrays[0].astype(np.float32), fill):
            total = combine(total, seen)
        return total


@dataclass(frozen=True)
class Along(Op):
    """An operator that treats some axes specially and does not care where they lie."""

    axes: Shape


@dataclass(frozen=True)
class Reduce(Along):
    """Reduced axes stay, with one element. `argmax` takes one axis and gives the first maximum."""

    kind: Literal["sum", "max", "argmax"]

    def shape(self, *shapes: Shape) -> Shape:
        return tuple(1 if axis in self.axes else side for axis, side in enumerate(shapes[0]))

    def evaluate(self, *arrays: Array) -> Array:
        if self.kind == "argmax":
            return np.asarray(arrays[0].argmax(self.axes[0], keepdims=True))
        combine = np.add if self.kind == "sum" else np.maximum
        return np.asarray(combine.reduce(arrays[0], self.axes, keepdims=True))


MASKED = -1000.0
"""Adding this or less to a softmax's operand is taken to switch the element off."""
ABSORBING = -(2.0**24)
"""Adding this or less in float32 leaves nothing of a score, so that masked elements tie."""


@dataclass(frozen=True)
class Softmax(Along):
    """A second operand is a mask that is added to the first: zero, or far below it.

    A row that is minus infinity throughout gives zeros, as attention operators define it.
    """

    def evaluate(self, *arrays: Array) -> Array:
        x = np.asarray(sum(array.astype(np.float32) for array in arrays))
        peak = x.max(self.axes, keepdims=True)
        powers = np.exp(x - np.where(np.isneginf(peak), 0, peak))
        return np.asarray(powers / np.maximum(powers.sum(self.axes, keepdims=True), 1))


@dataclass(frozen=True)
class Normalize(Along):
    """`x / sqrt(sum(x * x) + epsilon)`: the core of layer, instance, RMS and L2 normalization."""

    epsilon: float

    def evaluate(self, *arrays: Array) -> Array:
        x = arrays[0].astype(np.float64)
        length = np.sqrt((x * x).sum(self.axes, keepdims=True) + self.epsilon)
        return np.asarray(x / np.where(length > 0, length, 1), np.float32)


@dataclass(frozen=True, eq=False)
class Resample(Along):
    """Along one axis, `y[i] = sum(weights[i] * x[sources[i]])`: resizing and constant gathers."""

    sources: Array
    weights: Array
    period: tuple[int, int] = (1, 0)
    """The sources of this many results, which divides their number, advance by about so much."""

    def distances(self) -> Array:
        """Where each source lies from the start of its period."""
        phases, stride = self.period
        return self.sources - (np.arange(len(self.sources)) // phases * stride)[:, None]

    @property
    def picks(self) -> bool:
        """Whether it only copies elements."""
        return bool(self.weights.shape[1] == 1)

    def shape(self, *shapes: Shape) -> Shape:
        return replaced(shapes[0], self.axes[0], len(self.sources))

    def evaluate(self, *arrays: Array) -> Array:
        taken = np.moveaxis(arrays[0], self.axes[0], -1)[..., self.sources]
        return np.moveaxis(np.asarray((taken * self.weights).sum(-1)), -1, self.axes[0])


@dataclass(frozen=True)
class Concat(Along):
    def shape(self, *shapes: Shape) -> Shape:
        axis = self.axes[0]
        others = {replaced(shape, axis, 0) for shape in shapes}
        require(len(others) == 1, f"shapes {[list(shape) for shape in shapes]} cannot be joined")
        return replaced(shapes[0], axis, sum(shape[axis] for shape in shapes))

    def evaluate(self, *arrays: Array) -> Array:
        return np.concatenate(arrays, self.axes[0])


class Move(Op):
    """An operator that only rearranges the elements of its one operand."""


@dataclass(frozen=True)
class Slice(Along, Move):
    """The elements at `taken` along one axis."""

    taken: range

    def shape(self, *shapes: Shape) -> Shape:
        return replaced(shapes[0], self.axes[0], len(self.taken))

    def evaluate(self, *arrays: Array) -> Array:
        before = (slice(None),) * self.axes[0]
        onward = arrays[0][(*before, slice(self.taken.start, None, self.taken.step))]
        return onward[(*before, slice(len(self.taken)))]


@dataclass(frozen=True)
class Pad(Along):
    """`pads` elements of `fill` before and after each of `axes`."""

    pads: Pads
    fill: float

    def widths(self, rank: int) -> Pads:
        given = dict(zip(self.axes, self.pads, strict=True))
        return tuple(given.get(axis, (0, 0)) for axis in range(rank))

    def shape(self, *shapes: Shape) -> Shape:
        widths = self.widths(len(shapes[0]))
        return tuple(side + sum(pad) for side, pad in zip(shapes[0], widths, strict=True))

    def evaluate(self, *arrays: Array) -> Array:
        return np.pad(arrays[0], self.widths(arrays[0].ndim), constant_values=self.fill)


@dataclass(frozen=True)
class Broadcast(Along, Move):
    """Repeat `axes`, which have one element, to `sides`."""

    sides: Shape

    def shape(self, *shapes: Shape) -> Shape:
        given = dict(zip(self.axes, self.sides, strict=True))
        return tuple(given.get(axis, side) for axis, side in enumerate(shapes[0]))

    def evaluate(self, *arrays: Array) -> Array:
        return np.broadcast_to(arrays[0], self.shape(arrays[0].shape))


@dataclass(frozen=True)
class Transpose(Move):
    order: Shape

    def shape(self, *shapes: Shape) -> Shape:
        rank = len(shapes[0])
        require(
            sorted(self.order) == list(range(rank)),
            f"{list(self.order)} is not an order of {rank} dimensions",
        )
        return tuple(shapes[0][axis] for axis in self.order)

    def evaluate(self, *arrays: Array) -> Array:
        return arrays[0].transpose(self.order)


@dataclass(frozen=True)
class Reshape(Move):
    target: Shape

    def shape(self, *shapes: Shape) -> Shape:
        require(
            min(self.target, default=0) >= 0 and math.prod(self.target) == math.prod(shapes[0]),
            f"shape {list(shapes[0])} cannot become {list(self.target)}",
        )
        return self.target

    def evaluate(self, *arrays: Array) -> Array:
        return arrays[0].reshape(self.target)


@dataclass(frozen=True, eq=False)
class Embedding(Op):
    """The rows of `table` at indices that the host holds, so that it can look them up itself."""

    table: Constant
    label: str

    def shape(self, *shapes: Shape) -> Shape:
        return *shapes[0], *self.table.data.shape[1:]

    def evaluate(self, *arrays: Array) -> Array:
        return Gather().evaluate(self.table.real, *arrays)


@dataclass(frozen=True)
class Gather(Op):
    """`x[i, j, ...]` for arrays of indices that broadcast together and may count from the end."""

    def shape(self, *shapes: Shape) -> Shape:
        x, *indices = shapes
        require(len(indices) <= len(x), "it has more indices than its input has dimensions")
        require(0 not in x[: len(indices)], "it gathers from an empty tensor")
        return *broadcast_shape(*indices), *x[len(indices) :]

    def evaluate(self, *arrays: Array) -> Array:
        x, *indices = arrays
        for rows, index in zip(x.shape, indices, strict=False):
            inside = (-rows <= index) & (index < rows)
            require(inside.all(), f"an index is outside the table of {rows:,} rows")
        return np.asarray(x[tuple(index.astype(np.int64) for index in indices)])


@dataclass(frozen=True)
class Update(Op):
    """The first operand with the second in its place along `axis`, from where the third says.

    A position that does not leave room for the part moves to the nearest that does.
    """

    axis: int

    def shape(self, *shapes: Shape) -> Shape:
        whole, part, position = shapes
        fits = len(whole) == len(part) and replaced(whole, self.axis, 0) == replaced(
            part, self.axis, 0
        )
        require(
            fits and part[self.axis] <= whole[self.axis] and math.prod(position) == 1,
            f"shape {list(part)} does not fit into {list(whole)}",
        )
        return whole

    def evaluate(self, *arrays: Array) -> Array:
        whole, part, position = arrays
        count, result = part.shape[self.axis], np.array(whole)
        start = int(np.clip(position.item(), 0, whole.shape[self.axis] - count))
        result[(*[slice(None)] * self.axis, slice(start, start + count))] = part
        return result


ELEMENTWISE = (Apply, Quantize, Dequantize)


def replaced(shape: Sequence[int], axis: int, side: int) -> Shape:
    return *shape[:axis], side, *shape[axis + 1 :]
