"""Fitting formulas to what was measured on some machines."""

from collections.abc import Mapping, Sequence

import numpy as np

from diastole.dsa.cost.formula import Formula, variables
from diastole.dsa.hardware import Hardware


def fit(terms: Sequence[str], machines: Sequence[Hardware], measured: Sequence[float]) -> Formula:
    """The formula of least relative error."""
    scales = [value if value > 0 else 1 for value in measured]
    return fit_values(terms, [variables(each) for each in machines], measured, scales)


def fit_values(
    terms: Sequence[str],
    values: Sequence[Mapping[str, float]],
    measured: Sequence[float],
    scales: Sequence[float],
) -> Formula:
    """The formula of least error relative to `scales`. With no negative term, it extrapolates."""
    from scipy.optimize import nnls

    table = np.array([[Formula({term: 1})(each) for term in terms] for each in values])
    table = table / np.array(scales)[:, None]
    sizes = np.linalg.norm(table, axis=0)
    sizes[sizes == 0] = 1
    shares, _ = nnls(table / sizes, np.divide(measured, scales), maxiter=100 * len(terms))
    weights = zip(terms, shares, shares / sizes, strict=True)
    return Formula({term: rounded(weight) for term, share, weight in weights if share > 1e-6})


def rounded(value: float) -> float:
    return float(f"{value:.5g}")


def fit_blocks(
    terms: Mapping[str, Sequence[str]],
    machines: Sequence[Hardware],
    measured: Sequence[Mapping[str, float]],
) -> dict[str, Formula]:
    fitted = {
        block: fit(terms[block], machines, [each[block] for each in measured])
        for block in measured[0]
    }
    return {block: formula for block, formula in fitted.items() if formula.coefficients}


def plus_differences(
    formulas: Mapping[str, Formula],
    terms: Mapping[str, Sequence[str]],
    machines: Sequence[Hardware],
    measured: Sequence[tuple[Mapping[str, float], Mapping[str, float]]],
) -> dict[str, Formula]:
    """`formulas` with the `terms` of a feature. Each machine was measured without it and with it.

    A term of energy is fitted to one cycle.
    """
    values = [{**variables(each), "cycles": 1} for each in machines]
    extended = dict(formulas)
    for block, own in terms.items():
        differences = [having[block] - lacking[block] for lacking, having in measured]
        if added := fit_values(own, values, differences, [1] * len(values)).coefficients:
            known = formulas[block].coefficients if block in formulas else {}
            extended[block] = Formula({**known, **added})
    return extended
