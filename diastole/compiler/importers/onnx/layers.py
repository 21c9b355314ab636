"""ONNX's convolutions, matrix products and pooling."""

import math
import re
from dataclasses import replace

import numpy as np

from diastole.compiler.importers.floating import ops, recipes
from diastole.compiler.importers.floating.graph import Value
from diastole.compiler.importers.floating.ops import Shape, UnsupportedError, require
from diastole.compiler.importers.floating.transposed_convolution import conv_transpose
from diastole.compiler.importers.onnx.node import Node, Translation


def _declared_window(n: Node, size: Shape) -> ops.Window:
    rank = n.x.rank - 2
    require(n.integers("kernel_shape", size) == size, "its kernel_shape is not that of its weights")
    strides, dilations = (n.integers(name, [1] * rank) for name in ("strides", "dilations"))
    pads = n.integers("pads", [0] * 2 * rank)
    require(
        len(size) == len(strides) == len(dilations) == rank and len(pads) == 2 * rank,
        f"its window does not have the input's {rank} spatial dimensions",
    )
    return ops.Window(size, strides, dilations, tuple(zip(pads[:rank], pads[rank:], strict=True)))


def _window(n: Node, size: Shape) -> ops.Window:
    window, mode = _declared_window(n, size), n.text("auto_pad", "NOTSET")
    require(mode in ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER", ""), f"auto_pad is {mode!r}")
    if not mode.startswith("SAME"):
        return window
    pads = recipes.same_pads(n.x.shape[2:], size, window.strides, window.dilations)
    return replace(window, pads=pads if mode == "SAME_UPPER" else tuple((b, a) for a, b in pads))


def convolution(n: Node) -> Value:
    x, w = n.image(), n[1]
    require(w.rank == x.rank, "its input and weights differ in rank")
    op = ops.Conv(_window(n, w.shape[2:]), n.integer("group", 1))
    y = n.b.node(op, x, n.b.move_axis(w, 1, -1))
    return n.channels_first(n.b.add(y, _bias(n, y.shape[-1])) if n.optional(2) else y)


def _bias(n: Node, filters: int) -> Value:
    require(
        n[2].shape == (filters,), f"a bias of {list(n[2].shape)} does not fit {filters} filters"
    )
    return n[2]


def _transposed_convolution(n: Node) -> Value:
    x, w, groups = n.image(), n[1], n.integer("group", 1)
    require(w.rank == x.rank and groups > 0, "its weights or groups do not fit its input")
    window, mode = _declared_window(n, w.shape[2:]), n.text("auto_pad", "NOTSET")
    extras = n.integers("output_padding", [0] * len(window.size))
    wanted = n.integers("output_shape", ())[-len(window.size) :]
    if not wanted and mode.startswith("SAME"):
        wanted = tuple(np.multiply(x.shape[1:-1], window.strides).tolist())
    require({len(extras), len(wanted or extras)} == {len(window.size)}, "bad output shape")
    pads = []
    for axis, (before, after) in enumerate(window.pads):
        if wanted:
            span = window.dilations[axis] * (window.size[axis] - 1) + 1
            full = window.strides[axis] * (x.shape[axis + 1] - 1) + span + extras[axis]
            total = full - wanted[axis]
            before = max(total // 2 if mode == "SAME_UPPER" else total - total // 2, 0)
            after = total - before
        pads.append((before, after - extras[axis]))
    grouped = n.b.move_axis(n.b.reshape(w, (groups, -1, *w.shape[1:])), 1, -1)
    w = n.b.reshape(grouped, (-1, *grouped.shape[2:]))
    bias = _bias(n, w.shape[0]) if n.optional(2) else None
    window = replace(window, pads=tuple(pads))
    return n.channels_first(conv_transpose(n.b, x, w, bias, window, groups))


def gemm(n: Node) -> Value:
    require(n[1].rank == 2, "its second operand is not a matrix")
    left, right = (
        n.b.move_axis(n[position], -1, -2) if n.integer(flag, 0) else n[position]
        for position, flag in enumerate(("transA", "transB"))
    )
    y = n.b.mul(n.b.matmul(left, right), n.real("alpha", 1.0))
    return n.b.add(y, n.b.mul(n[2], n.real("beta", 1.0))) if n.optional(2) else y


def _pool_window(n: Node) -> tuple[ops.Window, ops.Pads]:
    """The window, with more padding if `ceil_mode` needs it, and the padding that was asked for."""
    window = _window(n, n.integers("kernel_shape"))
    if not n.integer("ceil_mode", 0):
        return window, window.pads
    require(min(window.strides) > 0, "its strides must be positive")
    pads = []
    for axis, (before, after) in enumerate(window.pads):
        side, stride = n.x.shape[axis + 2], window.strides[axis]
        span = window.dilations[axis] * (window.size[axis] - 1) + 1
        # No window may start in the padding at the end.
        last = min(-(-(side + before + after - span) // stride), (side + before - 1) // stride)
        pads.append((before, max(last * stride + span - side - before, 0)))
    return replace(window, pads=tuple(pads)), window.pads


def _max_pool(n: Node) -> Value:
    n.ignore("storage_order")  # of the indices
    x = n.image()
    return n.channels_first(n.b.node(ops.Pool("max", _pool_window(n)[0]), x))


def average_pool(n: Node) -> Value:
    x, (window, asked) = n.image(), _pool_window(n)
    counted = asked if n.integer("count_include_pad", 0) else None
    overhangs = any(used[1] > given[1] for used, given in zip(window.pads, asked, strict=True))
    if counted and overhangs:
        n.notes.append(
            "An AveragePool window that ceil_mode takes past its padding is averaged over the part "
            "within, as in ONNX Runtime and PyTorch. ONNX's reference divides by the whole window."
        )
    return n.channels_first(recipes.average_pool(n.b, x, window, counted))


def global_average_pool(n: Node) -> Value:
    return recipes.reduce(n.b, "mean", n.x, range(2, n.x.rank))


def _einsum(n: Node) -> Value:
    """One or two operands, as transpositions around a batched matrix product."""
    operands = n.operands()
    labels, result = _einsum_labels(n.text("equation"), operands)
    if len(operands) > 2 or any(len(set(own)) < len(own) for own in labels):
        raise UnsupportedError("it takes a diagonal or more than two operands")
    for position, own in enumerate(labels):
        needed = result + "".join(labels[:position] + labels[position + 1 :])
        if lonely := [axis for axis, label in enumerate(own) if label not in needed]:
            operands[position] = recipes.reduce(n.b, "sum", operands[position], lonely, False)
            labels[position] = "".join(label for label in own if label in needed)
    y, order = operands[0], labels[0]
    if len(operands) == 2:
        shared = [label for label in labels[0] if label in labels[1]]
        batch = [label for label in shared if label in result]
        summed = [label for label in shared if label not in result]
        rows, columns = ([label for label in own if label not in shared] for own in labels)
        sizes = {
            k: v
            for x, own in zip(operands, labels, strict=True)
            for k, v in zip(own, x.shape, strict=True)
        }

        def matrix(position: int, first: list[str], second: list[str]) -> Value:
            own = labels[position]
            x = n.b.transpose(operands[position], [own.index(k) for k in batch + first + second])
            return n.b.reshape(x, (*x.shape[: len(batch)], math.prod(sizes[k] for k in first), -1))

        y = n.b.matmul(matrix(0, rows, summed), matrix(1, summed, columns))
        y = n.b.reshape(y, (*y.shape[:-2], *(sizes[label] for label in rows + columns)))
        order = "".join(batch + rows + columns)
    return n.b.transpose(y, [order.index(label) for label in result])


def _einsum_labels(equation: str, operands: list[Value]) -> tuple[list[str], str]:
    """A letter for each dimension of each operand and of the result; digits stand for `...`."""
    left, arrow, right = equation.replace(" ", "").partition("->")
    groups, digits = left.split(","), "76543210"
    legal = all(re.fullmatch(r"[A-Za-z]*(\.\.\.)?[A-Za-z]*", group) for group in (*groups, right))
    require(legal and len(groups) == len(operands), f"{equation!r} does not fit its operands")
    labels = [
        group.replace("...", digits[len(digits) - (x.rank - len(group) + 3) :])
        for group, x in zip(groups, operands, strict=True)
    ]
    seen = "".join(labels)
    if not arrow:
        right = "..." + "".join(sorted(k for k in seen if k.isalpha() and seen.count(k) == 1))
    result = right.replace("...", "".join(digit for digit in digits if digit in seen))
    fits = [len(own) for own in labels] == [x.rank for x in operands]
    require(fits and set(result) <= set(seen), f"{equation!r} does not fit its operands")
    return labels, result


TRANSLATIONS: dict[str, Translation] = {
    "Conv": convolution,
    "ConvTranspose": _transposed_convolution,
    "MatMul": lambda n: n.b.matmul(n[0], n[1]),
    "Gemm": gemm,
    "Einsum": _einsum,
    "MaxPool": _max_pool,
    "AveragePool": average_pool,
    "GlobalAveragePool": global_average_pool,
    "GlobalMaxPool": lambda n: recipes.reduce(n.b, "max", n.x, range(2, n.x.rank)),
}
