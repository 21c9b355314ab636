"""Everyday kernels on images."""

import itertools

import numpy as np
from kernel import Array, Kernel, coefficients, result, windows

from diastole import dsl
from diastole.dsl import i8, i16, i32

H, W = 240, 320


def gray() -> Kernel:
    x, c = dsl.input("x", (H, W, 3), i8), dsl.axis(3)
    w = dsl.constant([77, 150, 29])
    return Kernel(
        lambda x: x @ [77, 150, 29] >> 8,
        terms=result(
            (H, W), i8, lambda i, j: 77 * x[i, j, 0] + 150 * x[i, j, 1] + 29 * x[i, j, 2] >> 8
        ),
        sum=result((H, W), i8, lambda i, j: dsl.sum(x[i, j, c] * w[c], c) >> 8),
    )


def rgb_to_yuv() -> Kernel:
    matrix = np.array([[66, 129, 25], [-38, -74, 112], [112, -94, -18]])
    x, m, c = dsl.input("x", (H, W, 3), i8), dsl.constant(matrix), dsl.axis(3)
    return Kernel(
        lambda x: x @ matrix.T >> 8,
        terms=result(x.shape, i8, lambda i, j, k: sum(x[i, j, n] * m[k, n] for n in range(3)) >> 8),
        sum=result(x.shape, i8, lambda i, j, k: dsl.sum(x[i, j, c] * m[k, c], c) >> 8),
    )


def rgb_to_bgr() -> Kernel:
    x = dsl.input("x", (H, W, 3), i8)
    return Kernel(
        lambda x: x[..., ::-1],
        index=result(x.shape, i8, lambda i, j, c: x[i, j, 2 - c]),
        gather=dsl.gather(x, dsl.constant([2, 1, 0]), 2),
    )


def to_planes() -> Kernel:
    x = dsl.input("x", (H, W, 3), i8)
    return Kernel(lambda x: x.transpose(2, 0, 1), transpose=dsl.transpose(x, (2, 0, 1)))


def mirror() -> Kernel:
    x = dsl.input("x", (H, W), i8)
    return Kernel(lambda x: x[:, ::-1], index=result(x.shape, i8, lambda i, j: x[i, W - 1 - j]))


def rotate_quarter() -> Kernel:
    x = dsl.input("x", (H, W), i8)
    return Kernel(np.rot90, index=result((W, H), i8, lambda i, j: x[j, W - 1 - i]))


def resize_nearest() -> Kernel:
    x = dsl.input("x", (375, 500, 3), i8)
    rows, columns = np.arange(224) * 375 // 224, np.arange(224) * 500 // 224
    return Kernel(
        lambda x: x[rows][:, columns],
        index=result((224, 224, 3), i8, lambda i, j, c: x[i * 375 // 224, j * 500 // 224, c]),
        gather=dsl.gather(dsl.gather(x, dsl.constant(rows)), dsl.constant(columns), 1),
    )


def resize_bilinear() -> Kernel:
    """From 240 x 320 to 150 x 200, with positions in fifths."""
    x, r, s = dsl.input("x", (H, W), i8), dsl.axis(2), dsl.axis(2)

    def reference(x: Array) -> Array:
        (top, down), (left, across) = (np.divmod(np.arange(n) * 8, 5) for n in (150, 200))
        rows = x[top] * (5 - down[:, None]) + x[top + 1] * down[:, None]
        return np.asarray((rows[:, left] * (5 - across) + rows[:, left + 1] * across) * 41 >> 10)

    def term(i: dsl.Index, j: dsl.Index, a: dsl.Operand, b: dsl.Operand) -> dsl.Value:
        down = dsl.select(a, i * 8 % 5, 5 - i * 8 % 5)
        across = dsl.select(b, j * 8 % 5, 5 - j * 8 % 5)
        return x[i * 8 // 5 + a, j * 8 // 5 + b] * down * across

    corners = list(itertools.product(range(2), repeat=2))
    return Kernel(
        reference,
        terms=result((150, 200), i8, lambda i, j: sum(term(i, j, *c) for c in corners) * 41 >> 10),
        sum=result((150, 200), i8, lambda i, j: dsl.sum(term(i, j, r, s), (r, s)) * 41 >> 10),
    )


def halve() -> Kernel:
    x, r, s = dsl.input("x", (H, W), i8), dsl.axis(2), dsl.axis(2)
    shape, corners = (H // 2, W // 2), list(itertools.product(range(2), repeat=2))
    return Kernel(
        lambda x: x.reshape(H // 2, 2, W // 2, 2).sum((1, 3)) >> 2,
        terms=result(shape, i8, lambda i, j: sum(x[2 * i + a, 2 * j + b] for a, b in corners) >> 2),
        sum=result(shape, i8, lambda i, j: dsl.sum(x[2 * i + r, 2 * j + s], (r, s)) >> 2),
    )


def double() -> Kernel:
    x = dsl.input("x", (H // 2, W // 2), i8)
    return Kernel(
        lambda x: x.repeat(2, 0).repeat(2, 1),
        index=result((H, W), i8, lambda i, j: x[i // 2, j // 2]),
    )


def _filter(taps: Array, shift: int) -> Kernel:
    side = len(taps)
    x, w = dsl.input("x", (H, W), i8), dsl.constant(taps)
    p, r, s = x.padded(0), dsl.axis(side), dsl.axis(side)

    def terms(i: dsl.Axis, j: dsl.Axis) -> dsl.Operand:
        top, left = i - side // 2, j - side // 2
        return (
            sum(p[top + a, left + b] * int(v) for (a, b), v in np.ndenumerate(taps) if v) >> shift
        )

    def summed(i: dsl.Axis, j: dsl.Axis) -> dsl.Value:
        return dsl.sum(p[i + r - side // 2, j + s - side // 2] * w[r, s], (r, s)) >> shift

    return Kernel(
        lambda x: (windows(np.pad(x, side // 2), side, side) * taps).sum((2, 3)) >> shift,
        terms=result(x.shape, i8, terms),
        sum=result(x.shape, i8, summed),
    )


def sharpen() -> Kernel:
    return _filter(np.array([[0, -1, 0], [-1, 5, -1], [0, -1, 0]]), 0)


def gaussian_5x5() -> Kernel:
    return _filter(np.outer([1, 4, 6, 4, 1], [1, 4, 6, 4, 1]), 8)


def sobel() -> Kernel:
    taps = np.outer([1, 2, 1], [-1, 0, 1])
    x, w, r, s = dsl.input("x", (H, W), i8), dsl.constant(taps), dsl.axis(3), dsl.axis(3)

    def terms(i: dsl.Axis, j: dsl.Axis) -> dsl.Value:
        across = x[i, j + 2] - x[i, j] + 2 * (x[i + 1, j + 2] - x[i + 1, j])
        down = x[i + 2, j] - x[i, j] + 2 * (x[i + 2, j + 1] - x[i, j + 1])
        across += x[i + 2, j + 2] - x[i + 2, j]
        down += x[i + 2, j + 2] - x[i, j + 2]
        return abs(across) + abs(down)

    def summed(i: dsl.Axis, j: dsl.Axis) -> dsl.Value:
        across, down = (dsl.sum(x[i + r, j + s] * tap, (r, s)) for tap in (w[r, s], w[s, r]))
        return abs(across) + abs(down)

    return Kernel(
        lambda x: abs(np.einsum("ijrs,trs->tij", windows(x, 3, 3), [taps, taps.T])).sum(0),
        terms=result((H - 2, W - 2), i16, terms),
        sum=result((H - 2, W - 2), i16, summed),
    )


def dilate() -> Kernel:
    x, r, s = dsl.input("x", (H, W), i8), dsl.axis(3), dsl.axis(3)

    def terms(i: dsl.Axis, j: dsl.Axis) -> dsl.Value:
        most = x[i, j]
        for a, b in list(itertools.product(range(3), repeat=2))[1:]:
            most = dsl.maximum(most, x[i + a, j + b])
        return most

    return Kernel(
        lambda x: windows(x, 3, 3).max((2, 3)),
        terms=result((H - 2, W - 2), i8, terms),
        reduction=result((H - 2, W - 2), i8, lambda i, j: dsl.max(x[i + r, j + s], (r, s))),
    )


def threshold() -> Kernel:
    x = dsl.input("x", (H, W), i8)
    return Kernel(
        lambda x: (x > 20) * 127,
        select=dsl.elementwise("y", i8, lambda v: dsl.select(v > 20, 127, 0), x),
        product=dsl.elementwise("y", i8, lambda v: (v > 20) * 127, x),
    )


def gamma() -> Kernel:
    x = dsl.input("x", (H, W, 3), i8)
    table = np.rint(255 * (np.arange(256) / 255) ** 0.45).astype(int) - 128
    return Kernel(
        lambda x: table[x + 128],
        lookup=dsl.elementwise("y", i8, lambda v: dsl.lookup(table, v, first=-128), x),
        gather=dsl.gather(dsl.constant(table), dsl.elementwise("at", i16, lambda v: v + 128, x)),
    )


def alpha_blend() -> Kernel:
    a, b, alpha = (dsl.input(name, (H, W), i8) for name in ("a", "b", "alpha"))
    return Kernel(
        lambda a, b, t: a * t + b * (128 - t) >> 7,
        products=dsl.elementwise("y", i8, lambda p, q, t: p * t + q * (128 - t) >> 7, a, b, alpha),
        difference=dsl.elementwise("y", i8, lambda p, q, t: q + ((p - q) * t >> 7), a, b, alpha),
    )


def white_balance() -> Kernel:
    x, gain = dsl.input("x", (H, W, 3), i8), dsl.constant([150, 128, 190])
    return Kernel(
        lambda x: x * [150, 128, 190] >> 7,
        broadcast=dsl.elementwise("y", i8, lambda v, g: v * g >> 7, x, gain),
    )


def histogram() -> Kernel:
    x, n = dsl.input("x", (H * W,), i8), dsl.axis(H * W)
    return Kernel(
        lambda x: np.bincount((x >> 4) + 8, minlength=16),
        sum=result((16,), i32, lambda b: dsl.sum((x[n] >> 4) + 8 == b, n)),
    )


def block_dct() -> Kernel:
    basis = coefficients(8, 8)
    x, w, k = dsl.input("x", (H, W), i8), dsl.constant(basis), dsl.axis(8)
    rows = dsl.compute(
        "rows", (H, W), i8, lambda i, j: dsl.sum(x[i // 8 * 8 + k, j] * w[i % 8, k], k) >> 9
    )

    def reference(x: Array) -> Array:
        rows = np.clip(basis @ x.reshape(-1, 8, W) >> 9, -128, 127)
        return np.asarray(rows.reshape(-1, 8) @ basis.T >> 4).reshape(H, W)

    return Kernel(
        reference,
        sum=result(
            (H, W), i16, lambda i, j: dsl.sum(rows[i, j // 8 * 8 + k] * w[j % 8, k], k) >> 4
        ),
    )


def template_match() -> Kernel:
    x, t = dsl.input("x", (79, 79), i8), dsl.input("t", (16, 16), i8)
    r, s = dsl.axis(16), dsl.axis(16)
    return Kernel(
        lambda x, t: ((windows(x, 16, 16) - t) ** 2).sum((2, 3)),
        sum=result((64, 64), i32, lambda i, j: dsl.sum((x[i + r, j + s] - t[r, s]) ** 2, (r, s))),
    )


KERNELS = (
    gray, rgb_to_yuv, rgb_to_bgr, to_planes, mirror, rotate_quarter, resize_nearest,
    resize_bilinear, halve, double, sharpen, gaussian_5x5, sobel, dilate, threshold, gamma,
    alpha_blend, white_balance, histogram, block_dct, template_match,
)  # fmt: skip
