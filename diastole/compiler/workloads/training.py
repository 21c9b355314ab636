"""Workloads for sizing hardware that trains."""

import math

import numpy as np

from diastole import dsl
from diastole.compiler.dsl.ir import Array
from diastole.compiler.workloads import seeded

GRADIENT_GAIN = 1024


def training_step(
    batch: int = 4, size: int = 16, channels: int = 16, classes: int = 16
) -> dsl.Workload:
    """Forward and backward through two convolutions, one strided, and a classifier."""
    images = dsl.input("images", (batch, size, size, channels), dsl.i8)
    first = dsl.input("first_weights", (3, 3, channels, channels), dsl.i8)
    second = dsl.input("second_weights", (3, 3, channels, 2 * channels), dsl.i8)
    features = dsl.reshape(
        _convolve("second", _convolve("first", images, first, 1), second, 2), (batch, -1)
    )
    last = dsl.input("classifier_weights", (features.shape[1], classes), dsl.i8)
    targets = dsl.input("targets", (batch, classes), dsl.i8)
    k = dsl.axis(features.shape[1], "k")
    scores = dsl.compute(
        "classifier",
        targets.shape,
        dsl.i8,
        lambda n, j: dsl.rescale(
            dsl.sum(features[n, k] * last[k, j], k), seeded.weight_scale(k.extent)
        ),
    )
    # The loss is half the squared error, so its gradient at the scores is the error itself.
    error = dsl.elementwise("error", dsl.i8, lambda score, target: score - target, scores, targets)
    gradients = dsl.grad(
        scores, [first, second, last], error, intermediate=dsl.i8, gain=GRADIENT_GAIN
    )

    def sample(generator: np.random.Generator) -> dict[str, Array]:
        """Images that leave the activations room below saturation."""
        return {images.name: generator.integers(-48, 49, images.shape)}

    return dsl.Workload(scores, *gradients, sample=sample)


def _convolve(name: str, x: dsl.Tensor, weights: dsl.Tensor, stride: int) -> dsl.Tensor:
    batch, size, _, channels = x.shape
    r, s, c = dsl.axis(3, "r"), dsl.axis(3, "s"), dsl.axis(channels, "c")

    def element(n: dsl.Axis, p: dsl.Axis, q: dsl.Axis, k: dsl.Axis) -> dsl.Value:
        window = x.padded(0)[n, stride * p + r - 1, stride * q + s - 1, c]
        total = dsl.sum(window * weights[r, s, c, k], (r, s, c))
        return dsl.maximum(dsl.rescale(total, seeded.weight_scale(9 * channels)), 0)

    side = math.ceil(size / stride)
    return dsl.compute(name, (batch, side, side, weights.shape[3]), dsl.i8, element)
