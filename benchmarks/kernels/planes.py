"""Convolutions with int16 activations against their int8 twins on ref16, as a Markdown table.

python benchmarks/kernels/planes.py
"""

from kernel import coefficients, result

from diastole import dsl
from diastole.compiler.pipeline import compile_workload
from diastole.dsa.hardware import PRESETS

LAYERS = ((56, 64, 64, 3), (32, 16, 32, 3), (14, 256, 256, 1), (28, 64, 64, 1), (56, 16, 32, 1))
"""The input's side and channels, and the number of filters and their side."""


def cycles(dtype: dsl.DType, side: int, channels: int, filters: int, window: int) -> int:
    x = dsl.input("x", (side, side, channels), dtype).padded(0)
    w = dsl.constant(coefficients(filters, window, window, channels))
    r, s, c = dsl.axis(window), dsl.axis(window), dsl.axis(channels)

    def element(p: dsl.Axis, q: dsl.Axis, k: dsl.Axis) -> dsl.Value:
        pixel = x[p + r - window // 2, q + s - window // 2, c]
        return dsl.rescale(dsl.sum(pixel * w[k, r, s, c], (r, s, c), wrap=True), 0.001)

    workload = dsl.Workload(result((side, side, filters), dtype, element))
    return compile_workload(workload, PRESETS["ref16"]).cycles


def main() -> None:
    print("| Input | Filters | Times |")
    print("|---|---|--:|")
    for layer in LAYERS:
        side, channels, filters, window = layer
        ratio = cycles(dsl.i16, *layer) / cycles(dsl.i8, *layer)
        print(f"| {side} x {side} x {channels} | {filters} of {window} x {window} | {ratio:.2f} |")


if __name__ == "__main__":
    main()
