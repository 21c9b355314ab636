"""Declaring, defining and reading tensors."""

from __future__ import annotations

import inspect
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, NoReturn, TypeAlias
from weakref import WeakKeyDictionary

import numpy as np
import numpy.typing as npt

from diastole.compiler.dsl import indices, ir, ranges
from diastole.compiler.dsl.diagnostics import refusal, whole_number
from diastole.compiler.dsl.values import Axis, Operand, Value, as_index, expression
from diastole.dsa.fixed import INT32_MAX, INT32_MIN

Shape: TypeAlias = int | Sequence[int]
Subscript: TypeAlias = "Operand | tuple[Operand, ...]"

_layer: ContextVar[str] = ContextVar("layer", default="")
_serials = itertools.count()
_declared: WeakKeyDictionary[ir.Input, int] = WeakKeyDictionary()


@dataclass(frozen=True, eq=False, repr=False)
class Tensor:
    """An array of int8, int16 or int32. Index it to get a value: `x[i, 2 * j + 1]`."""

    node: ir.Tensor

    __array_ufunc__ = None

    @property
    def name(self) -> str:
        return self.node.name

    @property
    def shape(self) -> tuple[int, ...]:
        return self.node.shape

    @property
    def dtype(self) -> ir.DType:
        return self.node.dtype

    @property
    def size(self) -> int:
        return self.node.size

    @property
    def ndim(self) -> int:
        return len(self.node.shape)

    def __getitem__(self, subscript: Subscript) -> Value:
        return _read(self.node, subscript, None)

    def padded(self, value: int = 0) -> Padded:
        """A view that may be indexed out of range, and gives `value` there."""
        return Padded(self.node, whole_number(value, "A pad value", INT32_MIN, INT32_MAX))

    def why_not_a_value(self) -> str:
        return (
            f"{self.name!r} is a whole tensor, and arithmetic works on elements. Index it inside "
            "dsl.compute, or use dsl.elementwise or dsl.einsum."
        )

    def _refuse(self, *_: object) -> NoReturn:
        raise refusal(self.why_not_a_value())

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __matmul__ = _refuse
    __rshift__ = __lshift__ = __neg__ = __lt__ = __le__ = __gt__ = __ge__ = __iter__ = _refuse

    def __setitem__(self, subscript: object, value: object) -> NoReturn:
        raise refusal(
            f"{self.name!r} cannot be assigned to: a tensor is defined once, by dsl.compute. "
            "Use dsl.select for special elements, and dsl.update or dsl.iterate for updates."
        )

    def __repr__(self) -> str:
        return repr(self.node)


@dataclass(frozen=True, eq=False)
class Padded:
    """A tensor surrounded on all sides by one value."""

    node: ir.Tensor
    value: int

    def __getitem__(self, subscript: Subscript) -> Value:
        return _read(self.node, subscript, self.value)


def _read(tensor: ir.Tensor, subscript: Subscript, pad: int | None) -> Value:
    items = subscript if isinstance(subscript, tuple) else (subscript,)
    if len(items) != len(tensor.shape):
        raise refusal(
            f"{tensor.name!r} has shape {tensor.shape}, so it takes {len(tensor.shape)} "
            f"indices, not {len(items)}."
        )
    checked, leaves = [], False
    for dimension, (item, size) in enumerate(zip(items, tensor.shape, strict=True)):
        index = as_index(item)
        if index is None:
            raise refusal(f"Index {dimension} of {tensor.name!r} {_why_not_an_index(item)}")
        low, high = ranges.index_bounds(index)
        if low < 0 or high >= size:
            leaves = True
            low, high = ranges.exact_index_bounds(index)
        if pad is None and (low < 0 or high >= size):
            raise refusal(
                f"Index {dimension} of {tensor.name!r} is out of range: it runs from {low} to "
                f"{high}, but shape {tensor.shape} allows 0 to {size - 1}. Shrink the range, or "
                f"read {tensor.name}.padded(0)[...] to get a value outside."
            )
        if low < INT32_MIN or high > INT32_MAX:
            raise refusal(f"Index {dimension} of {tensor.name!r} exceeds 32 bits.")
        checked.append(index)
    return Value(ir.Read(tensor, tuple(checked), pad if leaves else None))


def _why_not_an_index(item: object) -> str:
    if not isinstance(item, Value):
        return f"is {item!r}. An index is an integer or an expression of axes, one per dimension."
    if any(isinstance(node, ir.Read) for node in ir.walk(item.expr)):
        return (
            "depends on data. Use dsl.gather to pick rows by a tensor of positions, or dsl.lookup "
            "for a table of up to 256 constants."
        )
    return (
        "is not affine. Axes may be added, multiplied by constants, and divided by constants "
        "with // and %. For edges, use a padded read and dsl.select."
    )


@contextmanager
def layer(name: str) -> Iterator[None]:
    """Report every tensor defined inside as one layer. The innermost name counts."""
    token = _layer.set(_checked_name(name))
    try:
        yield
    finally:
        _layer.reset(token)


def current_layer() -> str:
    return _layer.get()


def _checked_name(name: object) -> str:
    if not isinstance(name, str) or not name:
        raise refusal(f"The name comes first and must be a non-empty string, not {name!r}.")
    return name


def checked_type(dtype: Any) -> ir.DType:
    for kind in ir.DType:
        if any(dtype is same or dtype == same for same in _spellings(kind)):
            return kind
    raise refusal(
        f"The type must be dsl.i8, dsl.i16 or dsl.i32, not {dtype!r}. For real numbers see "
        "dsl.Fixed and dsl.Quantization."
    )


def _spellings(kind: ir.DType) -> tuple[object, ...]:
    return kind, kind.value, getattr(np, kind.value)


def checked_header(
    name: str, shape: Shape, dtype: ir.DType
) -> tuple[str, tuple[int, ...], ir.DType]:
    name, dtype = _checked_name(name), checked_type(dtype)
    listed = shape if isinstance(shape, Sequence | np.ndarray) else (shape,)
    sizes = tuple(whole_number(size, f"A dimension of {name!r}", 1, INT32_MAX) for size in listed)
    if math.prod(sizes) * dtype.size_bytes > INT32_MAX:
        raise refusal(f"{name!r} of shape {sizes} takes 2 GiB or more. Split it into pieces.")
    return name, sizes, dtype


def checked_dimension(dimension: int, rank: int, what: str) -> int:
    """A dimension's number from 0, given one that may count from the end."""
    if not rank:
        raise refusal(f"{what} does not exist: the tensor is a single number.")
    return whole_number(dimension, what, -rank, rank - 1) % rank


def checked_tensor(item: object, what: str) -> Tensor:
    if not isinstance(item, Tensor):
        kind = "one element" if isinstance(item, Value) else f"a {type(item).__name__}"
        raise refusal(
            f"{what} must be a tensor from dsl.input, dsl.constant or dsl.compute, not {kind}."
        )
    return item


def declare_input(name: str, shape: Shape, dtype: ir.DType) -> Tensor:
    """A tensor that is given when the program runs."""
    node = ir.Input(*checked_header(name, shape, dtype), layer=current_layer())
    _declared[node] = next(_serials)
    return Tensor(node)


def declaration_order(node: ir.Input) -> int:
    """A key that sorts inputs as they were declared."""
    return _declared.get(node, -1)


def constant(
    array: npt.ArrayLike, dtype: ir.DType | None = None, *, name: str = "constant"
) -> Tensor:
    """A copy of an integer array. Types other than int8, int16 and int32 shrink to fit."""
    data = np.array(array)
    if data.dtype.kind not in "iub" or data.size == 0:
        raise refusal(
            f"A constant is a non-empty array of integers, not {data.dtype} of shape {data.shape}. "
            "Convert real numbers with dsl.Fixed(...).quantize or dsl.Quantization(...).quantize."
        )
    low, high = int(data.min()), int(data.max())
    if dtype is None:
        same = (kind for kind in ir.DType if data.dtype == kind.value)
        dtype = next(same, None) or ranges.narrowest_type((low, high)) or ir.DType.I32
    name, shape, dtype = checked_header(name, data.shape, dtype)
    if low < dtype.low or high > dtype.high:
        raise refusal(f"{name!r} has values from {low} to {high}, beyond {dtype.value}.")
    stored = data.astype(dtype.value, order="C", copy=False)
    make = ranges.Bounded(stored.view, (low, high))
    return Tensor(ir.Constant(name, shape, dtype, make, layer=current_layer(), prunable=True))


def lazy_constant(
    name: str,
    shape: Shape,
    dtype: ir.DType,
    make: Callable[[], npt.ArrayLike],
    *,
    bounds: ranges.Bounds | None = None,
    prunable: bool = False,
) -> Tensor:
    """A constant that `make` builds on first use, so that timing a design never pays for it.

    `bounds` promises its least and greatest values, where they are narrower than the type's.
    With `prunable`, the compiler builds it after all, to look for dead channels.
    """
    name, sizes, kind = checked_header(name, shape, dtype)
    low, high = ranges.clamped(bounds or ranges.ANY_INT32, (kind.low, kind.high))

    def build() -> ir.Array:
        data = np.asarray(make())
        fits = data.dtype.kind in "iub" and data.shape == sizes
        if not fits or int(data.min()) < low or int(data.max()) > high:
            raise refusal(
                f"The function behind {name!r} must return integers from {low} to {high} of shape "
                f"{sizes}. It returned {data.dtype} of shape {data.shape}"
                + (f" from {data.min()} to {data.max()}." if fits else ".")
            )
        return data.astype(kind.value, order="C", copy=False)

    bounded = ranges.Bounded(build, (low, high))
    return Tensor(ir.Constant(name, sizes, kind, bounded, layer=current_layer(), prunable=prunable))


def compute(name: str, shape: Shape, dtype: ir.DType, function: Callable[..., Operand]) -> Tensor:
    """The tensor whose element at each position is `function(*position)`, saturated to `dtype`.

    The function runs once, now, on symbolic axes.
    """
    name, sizes, dtype = checked_header(name, shape, dtype)
    names = parameter_names(function, len(sizes), f"dimension of {name!r}")
    axes = tuple(ir.Axis(size, label) for size, label in zip(sizes, names, strict=True))
    body = expression(function(*(Axis(node, reducible=False) for node in axes)))
    stray = indices.free_axes(body)[body].difference(axes)
    if stray:
        listed = sorted(f"{axis.name or 'an axis'} of extent {axis.extent}" for axis in stray)
        raise refusal(
            f"{name!r} uses {' and '.join(listed)}, which is unbound: neither one of its own axes "
            "nor reduced over. Add it to `over` in dsl.sum, dsl.max or dsl.min."
        )
    return Tensor(ir.Computed(name, sizes, dtype, axes, body, layer=current_layer()))


def parameter_names(function: Callable[..., object], count: int, each: str) -> list[str]:
    """What `function` calls its `count` arguments. It is refused if it cannot take that many."""
    if not callable(function):
        raise refusal(f"Expected a function with one argument per {each}, such as a lambda.")
    signature = inspect.signature(function)
    try:
        given = signature.bind(*range(count)).arguments
    except TypeError:
        raise refusal(
            f"The function must take {count} arguments, one per {each}, but it takes {signature}."
        ) from None
    names = {position: label for label, position in given.items() if isinstance(position, int)}
    return [names.get(position, f"i{position}") for position in range(count)]


def reshape(tensor: Tensor, shape: Shape, *, name: str | None = None) -> Tensor:
    """The same elements in row-major order under another shape, at no cost. One size may be -1."""
    source = checked_tensor(tensor, "What is reshaped").node
    sizes = list(shape) if isinstance(shape, Sequence | np.ndarray) else [shape]
    if sizes.count(-1) == 1 and 0 not in sizes:
        sizes[sizes.index(-1)] = max(source.size // -math.prod(sizes), 1)
    label, checked, dtype = checked_header(name or source.name, sizes, source.dtype)
    if math.prod(checked) != source.size:
        raise refusal(
            f"{source.name!r} of shape {source.shape} has {source.size} elements, so it cannot "
            f"take the shape {shape}."
        )
    if (label, checked) == (source.name, source.shape):
        return tensor
    if isinstance(source, ir.Reshaped):
        source = source.source
    owner = current_layer() or source.layer or source.name
    return Tensor(ir.Reshaped(label, checked, dtype, source, layer=owner))
