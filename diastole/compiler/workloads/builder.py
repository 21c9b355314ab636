"""Networks of quantized layers with seeded weights, shaped like those of a converted model.

Nothing is trained or calibrated. The builder follows each activation's mean and spread with normal
approximations, and picks biases and scales that undo them, as a folded batch normalization does.
So values neither die out nor saturate, and a wrong byte in any layer can reach the output.
"""

import math
from dataclasses import dataclass, replace
from statistics import NormalDist

import numpy as np

from diastole import dsl
from diastole.compiler.dsl.evaluate import evaluate
from diastole.compiler.dsl.ir import Array
from diastole.compiler.quantized import elementwise as quantized_elementwise
from diastole.compiler.quantized import layers as quantized
from diastole.compiler.quantized import reductions as quantized_reductions
from diastole.compiler.quantized.accumulation import Scaling
from diastole.compiler.quantized.layers import Window
from diastole.compiler.quantized.scales import Grid
from diastole.compiler.quantized.values import Pair, Quantized, Weights
from diastole.compiler.workloads import seeded

Activation = tuple[float, float]
"""The least and greatest real values that a layer lets through."""
LINEAR: Activation = (-math.inf, math.inf)
RELU: Activation = (0, math.inf)
RELU6: Activation = (0, 6)
SOFTMAX_BETA = 3
"""Untrained scores lie close together, and would give every class a probability near zero."""

_NORMAL = NormalDist()
_HEADROOM_SPREADS = (4, 5)


@dataclass(frozen=True)
class Features:
    """An activation, with estimates of its real mean and standard deviation."""

    values: Quantized
    mean: float
    spread: float

    @property
    def channels(self) -> int:
        return self.values.shape[-1]


class Builder:
    """Each method adds one layer, whose name also seeds its weights. Padding is `same`."""

    def image(self, height: int, width: int, channels: int, batch: int = 1) -> Features:
        pixels = dsl.input("image", (batch, height, width, channels), dsl.i8)
        return Features(Quantized(pixels, Grid(1 / 128)), 0, 1 / math.sqrt(3))

    def conv(
        self,
        name: str,
        x: Features,
        filters: int,
        kernel: int | Pair,
        *,
        stride: int = 1,
        dilation: int = 1,
        groups: int = 1,
        padding: str = "same",
        keep: Activation = RELU,
    ) -> Features:
        size = kernel if isinstance(kernel, tuple) else (kernel, kernel)
        window = Window(size, (stride, stride), (dilation, dilation), padding)
        grid = _grid(name, keep)
        with dsl.layer(name):
            weights = self.weights(name, x, (filters, *size, x.channels // groups))
            y = quantized.conv2d(name, x.values, weights, window, grid, grid.limits(*keep))
        return _activated(y, keep)

    def transposed_conv(
        self, name: str, x: Features, filters: int, kernel: int, *, stride: int
    ) -> Features:
        grid, before = _grid(name, RELU), max(kernel - stride, 0) // 2
        size = (x.values.shape[1] * stride, x.values.shape[2] * stride)
        # Each output meets only one tap in stride**2.
        sparse = replace(x, spread=x.spread / min(stride, kernel))
        with dsl.layer(name):
            weights = self.weights(name, sparse, (filters, kernel, kernel, x.channels))
            y = quantized.transposed_conv2d(
                name, x.values, weights, (stride, stride), (before, before), size, grid
            )
        return _activated(y, RELU)

    def depthwise(
        self, name: str, x: Features, *, stride: int = 1, keep: Activation = RELU
    ) -> Features:
        window, grid = Window((3, 3), (stride, stride), padding="same"), _grid(name, keep)
        with dsl.layer(name):
            weights = self.weights(name, x, (3, 3, x.channels), filter_dimension=2)
            y = quantized.depthwise_conv2d(
                name, x.values, weights, window, grid, grid.limits(*keep)
            )
        return _activated(y, keep)

    def dense(self, name: str, x: Features, units: int, *, keep: Activation = RELU) -> Features:
        grid, depth = _grid(name, keep), math.prod(x.values.shape[1:])
        with dsl.layer(name):
            weights = self.weights(name, x, (units, depth))
            y = quantized.fully_connected(
                name, x.values, weights, grid, grid.limits(*keep), Scaling.TWO_ROUNDINGS
            )
        return _activated(y, keep)

    def add(self, name: str, a: Features, b: Features, *, keep: Activation = RELU) -> Features:
        mean, spread = a.mean + b.mean, math.hypot(a.spread, b.spread)
        grid = _grid(name, keep, mean, spread)
        with dsl.layer(name):
            y = quantized_elementwise.add(name, a.values, b.values, grid, grid.limits(*keep))
        return _activated(y, keep, mean, spread)

    def max_pool(self, name: str, x: Features, kernel: int, *, stride: int) -> Features:
        window = Window((kernel, kernel), (stride, stride), padding="same")
        with dsl.layer(name):
            y = quantized_reductions.max_pool(name, x.values, window)
        typical_greatest = _NORMAL.inv_cdf(0.5 ** (1 / kernel**2))
        return Features(y, x.mean + 1.2 * typical_greatest * x.spread, 1.2 * x.spread)

    def global_average(self, name: str, x: Features) -> Features:
        _, height, width, _ = x.values.shape
        with dsl.layer(name):
            y = quantized_reductions.average_pool(name, x.values, Window((height, width)))
        # Channels differ in their means too, and averaging does not shrink that part.
        return Features(y, x.mean, x.spread * max((height * width) ** -0.5, 0.5))

    def softmax(self, name: str, x: Features) -> Features:
        with dsl.layer(name):
            y = quantized_reductions.softmax(name, x.values, SOFTMAX_BETA)
        return Features(y, 1 / x.channels, 1 / x.channels)

    def finish(self, y: Features) -> dsl.Workload:
        return dsl.Workload(y.values.tensor)

    def weights(
        self, name: str, x: Features, shape: tuple[int, ...], filter_dimension: int = 0
    ) -> Weights:
        """Weights with a scale for each filter, whose sums have mean 0 and a spread near 1."""
        filters = shape[filter_dimension]
        fan_in = math.prod(shape) // filters
        tensor = seeded.weights(name, shape)
        variation = seeded.generator(f"{name}.scales").uniform(0.8, 1.2, filters)
        scales = variation * seeded.weight_scale(fan_in) / x.spread
        mean_steps = x.mean / x.values.grid.scale

        def cancel_mean() -> Array:
            taps = np.moveaxis(evaluate([tensor.node], {})[0], filter_dimension, 0)
            totals = taps.reshape(filters, -1).sum(axis=1, dtype=np.int64)
            noise = seeded.generator(f"{name}.bias").uniform(-0.1, 0.1, filters)
            steps = noise / (scales * x.values.grid.scale) - mean_steps * totals
            return np.asarray(np.rint(steps), np.int64)

        bias = dsl.lazy_constant(f"{name}.bias", filters, dsl.i32, cancel_mean)
        return Weights(tensor, scales, bias=bias)


def _grid(name: str, keep: Activation, mean: float = 0, spread: float = 1) -> Grid:
    """int8 over the likely values. No two layers get the same scale, as after calibration."""
    above, below = spread * seeded.generator(f"{name}.range").uniform(*_HEADROOM_SPREADS, 2)
    low, high = max(min(mean - below, 0), keep[0]), min(mean + above, keep[1])
    scale = (high - low) / 255
    return Grid(scale, round(-128 - low / scale))


def _activated(y: Quantized, keep: Activation, mean: float = 0, spread: float = 1) -> Features:
    if keep == LINEAR:
        return Features(y, mean, spread)
    share, density = _NORMAL.cdf(mean / spread), _NORMAL.pdf(mean / spread)
    first = mean * share + spread * density
    second = (mean**2 + spread**2) * share + mean * spread * density
    return Features(y, first, math.sqrt(second - first**2))
