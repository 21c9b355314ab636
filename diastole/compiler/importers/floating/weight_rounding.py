"""Round a matrix of weights to a few bits, with a scale for each row or each group in a row.

Given the second moments of the layer's inputs, each weight's rounding error is fed back into the
weights that are not yet rounded, as in GPTQ (Frantar and others, 2022).
"""

import numpy as np
import numpy.typing as npt

Reals = npt.NDArray[np.floating]
Integers = npt.NDArray[np.int8]

_CLIPPINGS = (1.0, 0.94, 0.88, 0.82, 0.76, 0.7)
"""The parts of a group's largest weight at which its range may end."""
_DAMPING = 0.05
"""Added to the moments' diagonal, relative to its mean, so that a few samples are not overfit."""
_PIECE = 1 << 16
"""Scales are chosen for this many weights at once, which stay in the processor's cache."""
_BLOCK_COLUMNS = 128


def round_weights(
    weights: Reals, bits: int, group: int | None = None, moments: Reals | None = None
) -> tuple[Integers, Reals]:
    """Signed integers `[outputs, inputs]`, and scales `[outputs, inputs / group]`.

    `weights[n, k]` is about `integers[n, k] * scales[n, k // group]`. A scale may be negative, so
    that the largest weight gets the side with one step more. `group` divides the inputs, and is all
    of them by default. `moments` is `x.T @ x` for inputs `x[samples, inputs]`, at any scale.
    """
    matrix = np.asarray(weights, np.float32)
    outputs, inputs = matrix.shape
    group = group or inputs
    if moments is not None and not 0 < np.trace(moments) < np.inf:
        moments = None
    damped = None if moments is None else _damped(moments)
    importance = np.ones(inputs) if damped is None else np.diagonal(damped)
    by_group = importance.astype(np.float32).reshape(-1, group)
    smallest = max(float(matrix.max()), -float(matrix.min()), 1e-20) * 2.0**-30
    pieces = np.array_split(
        matrix.reshape(outputs, -1, group), min(1 + matrix.size // _PIECE, outputs)
    )
    scales = np.concatenate([_best_scales(piece, bits, by_group, smallest) for piece in pieces])
    steps = np.repeat(scales, group, axis=1)
    if damped is None:
        return _nearest(matrix, steps, bits).astype(np.int8), scales
    return _with_feedback(matrix, steps, bits, damped), scales


def _damped(moments: Reals) -> Reals:
    damped: Reals = np.asarray(moments, np.float64) / np.diagonal(moments).mean()
    damped[np.diag_indices_from(damped)] += _DAMPING
    return damped


def _nearest(weights: Reals, steps: Reals, bits: int) -> Reals:
    half = 1 << (bits - 1)
    return np.asarray(np.rint(weights / steps).clip(-half, half - 1))


def _best_scales(groups: Reals, bits: int, importance: Reals, smallest: float) -> Reals:
    """For each group, the candidate with the least squared error, weighted by `importance`."""
    peaks = np.take_along_axis(groups, np.abs(groups).argmax(2, keepdims=True), 2)
    whole = np.where(np.abs(peaks) > smallest, peaks, -smallest) / -(1 << (bits - 1))
    candidates = [whole * np.float32(clipping) for clipping in _CLIPPINGS]
    errors = [
        np.einsum("ngk,gk->ng", (_nearest(groups, steps, bits) * steps - groups) ** 2, importance)
        for steps in candidates
    ]
    return np.asarray(np.choose(np.argmin(errors, 0), [steps[..., 0] for steps in candidates]))


def _with_feedback(matrix: Reals, steps: Reals, bits: int, moments: Reals) -> Integers:
    """Columns go in order of importance, each moved to make up for the errors of those before.

    With `moments = R @ R.T` and R upper triangular, the error of the layer's outputs is the norm of
    `errors @ R`. Its column j depends on columns up to j, and rounding column j makes it least.
    """
    order = np.argsort(-np.diagonal(moments), kind="stable")
    backward = order[::-1]
    triangle = np.linalg.cholesky(moments[np.ix_(backward, backward)])[::-1, ::-1]
    feedback = np.ascontiguousarray((triangle / np.diagonal(triangle)).T, np.float32)
    columns, column_steps = matrix.T[order], steps.T[order]
    errors, integers = np.zeros_like(columns), np.empty(columns.shape, np.int8)
    for start in range(0, len(columns), _BLOCK_COLUMNS):
        block = slice(start, start + _BLOCK_COLUMNS)
        targets = columns[block] + feedback[block, :start] @ errors[:start]
        for j, target in enumerate(targets, start):
            # A weight that was pruned stays zero.
            wanted = np.where(columns[j] == 0, 0, target + feedback[j, start:j] @ errors[start:j])
            rounded = _nearest(wanted, column_steps[j], bits)
            errors[j], integers[order[j]] = columns[j] - rounded * column_steps[j], rounded
    return np.ascontiguousarray(integers.T)
