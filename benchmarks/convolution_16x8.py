"""Cycles of convolutions with int16 activations beside their int8 twins, as a Markdown table.

python benchmarks/convolution_16x8.py [PRESET]
"""

import argparse

import numpy as np

from diastole import dsl
from diastole.compiler.pipeline import compile_workload
from diastole.compiler.quantized.accumulation import Scaling
from diastole.compiler.quantized.layers import Window, conv2d
from diastole.compiler.quantized.scales import Grid
from diastole.compiler.quantized.values import Quantized, Weights
from diastole.dsa.hardware import PRESETS

LAYERS = [(48, 3, 16, 3), (28, 32, 32, 3), (14, 256, 64, 3), (28, 64, 64, 1), (56, 16, 32, 1)]
"""The side of the image, its channels, the filters, and their side."""


def convolution(dtype: dsl.DType, side: int, depth: int, filters: int, size: int) -> dsl.Workload:
    """A layer as the TFLite importer writes it."""
    chance = np.random.default_rng(0)
    values = chance.normal(0, 40, (filters, size, size, depth)).clip(-127, 127).astype(np.int8)
    scales, bias = chance.uniform(0.005, 0.01, filters), chance.integers(-9000, 9000, filters)
    weights = Weights(dsl.constant(values, name="weights"), scales, bias=bias, values=values)
    x = Quantized(dsl.input("x", (1, side, side, depth), dtype), Grid(0.001, 0, dtype))
    scaling = Scaling.TWO_ROUNDINGS if dtype is dsl.i8 else Scaling.SHORT_MULTIPLIER
    window, out = Window((size, size), padding="same"), Grid(0.01, 0, dtype)
    return dsl.Workload(conv2d("y", x, weights, window, out, scaling=scaling).tensor)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("preset", nargs="?", default="ref16", choices=PRESETS)
    preset = parser.parse_args().preset
    print(f"| Convolution on {preset} | Cycles in int8 | In 16x8 | Ratio |\n|---|--:|--:|--:|")
    for layer in LAYERS:
        narrow, wide = (
            compile_workload(convolution(dtype, *layer), PRESETS[preset]).cycles
            for dtype in (dsl.i8, dsl.i16)
        )
        side, depth, filters, size = layer
        name = f"{size} \N{MULTIPLICATION SIGN} {size}, {depth} to {filters} channels, side {side}"
        print(f"| {name} | {narrow:,} | {wide:,} | {wide / narrow:.2f} |")


if __name__ == "__main__":
    main()
