"""A transposed convolution as an ordinary one with a filter for each phase of its stride."""

import math
from dataclasses import replace

import numpy as np

from diastole.compiler.importers.floating import ops
from diastole.compiler.importers.floating.graph import (
    Builder,
    Value,
    constant,
)
from diastole.compiler.importers.floating.ops import Array, require


def conv_transpose(
    b: Builder, x: Value, w: Value, bias: Value | None, window: ops.Window, groups: int = 1
) -> Value:
    """With `w[filters, *window, channels / groups]`; `window.pads` crop the full result.

    Each phase of the stride is an ordinary convolution over the input as it is, so the array never
    multiplies the zeros that stretching the input would insert.
    """
    rank, filters = x.rank - 2, w.shape[0]
    require(
        {len(window.strides), len(window.dilations), len(window.pads), w.rank - 2} == {rank}
        and 0 < min(window.strides + window.dilations) <= max(window.strides) <= 64
        and max(window.dilations) <= 64
        and groups > 0
        and filters % groups == 0,
        "its strides, dilations or groups do not fit its input",
    )
    if not isinstance(w.op, ops.Constant):
        raise ops.UnsupportedError("its weights are computed at run time")
    # Along a side of one element the stride means nothing, and this one needs a single tap.
    strides = tuple(
        stride if side > 1 else dilation * (size - 1) + 1
        for side, stride, dilation, size in zip(
            x.shape[1:-1], window.strides, window.dilations, window.size, strict=True
        )
    )
    window = replace(window, strides=strides)
    phases = _phase_weights(w.op, window, groups)
    sides, taps = x.shape[1:-1], phases.shape[1:-1]
    wanted = [
        (side - 1) * stride + dilation * (size - 1) + 1 - after
        for side, stride, dilation, size, (_, after) in zip(
            sides, window.strides, window.dilations, window.size, window.pads, strict=True
        )
    ]
    pads = tuple(
        (tap - 1, max(-(-end // stride) - side, 0))
        for tap, end, stride, side in zip(taps, wanted, window.strides, sides, strict=True)
    )
    require(all(before >= 0 for before, _ in window.pads), "its padding is negative")
    y = b.node(ops.Conv(ops.Window(taps, (1,) * rank, (1,) * rank, pads), groups), x, phases)
    if bias is not None:
        each = b.reshape(bias, (groups, 1, -1))
        y = b.add(y, b.reshape(b.broadcast(each, (1, math.prod(window.strides), 1)), (-1,)))
    places = y.shape[1:-1]
    y = b.reshape(y, (x.shape[0], *places, groups, *window.strides, -1))
    interleaved = [at for axis in range(1, rank + 1) for at in (axis, rank + 1 + axis)]
    y = b.transpose(y, (0, *interleaved, rank + 1, y.rank - 1))
    y = b.reshape(y, (x.shape[0], *np.multiply(places, window.strides), filters))
    for axis, ((before, _), end) in enumerate(zip(window.pads, wanted, strict=True)):
        require(before < end, "its padding leaves nothing")
        y = b.slice(y, axis + 1, slice(before, end))
    return y


def _phase_weights(w: ops.Constant, window: ops.Window, groups: int) -> Value:
    """Weights `[groups * phases * filters / groups, *taps, depth]`, quantized if they were."""
    spans = [d * (size - 1) + 1 for d, size in zip(window.dilations, window.size, strict=True)]
    taps = [-(-span // stride) for span, stride in zip(spans, window.strides, strict=True)]
    rank, filters, depth = len(taps), len(w.data), w.data.shape[-1]
    require(
        filters * depth * math.prod(taps) * math.prod(window.strides) <= 1 << 28,
        "its weights are too large",
    )

    def spread(array: Array, fill: Array | float) -> Array:
        full = np.empty((filters, *np.multiply(taps, window.strides), depth), array.dtype)
        full[...] = fill
        places = (slice(0, span, d) for span, d in zip(spans, window.dilations, strict=True))
        full[(slice(None), *places)] = array
        pairs = [side for pair in zip(taps, window.strides, strict=True) for side in pair]
        split = full.reshape(groups, -1, *pairs, depth)
        tap_axes, phase_axes = range(2, 2 + 2 * rank, 2), range(3, 3 + 2 * rank, 2)
        flipped = np.flip(split, tuple(tap_axes))
        return flipped.transpose(0, *phase_axes, 1, *tap_axes, -1).reshape(-1, *taps, depth)

    if w.scale is None or w.zero is None or w.scale[0].size > 1 or w.zero[0].size > 1:
        return constant(spread(w.real, 0.0))
    first = (slice(None), *[slice(1)] * (rank + 1))
    scale, zero = (spread(array, array)[first] for array in (w.scale, w.zero))
    return constant(spread(w.data, w.zero), scale, zero)
