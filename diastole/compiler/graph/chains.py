"""Chains: axes, innermost first, that every read walks as if they were one longer axis."""

from collections.abc import Iterable, Sequence

from diastole.compiler.dsl import ir
from diastole.compiler.dsl.indices import combine
from diastole.compiler.graph import affine
from diastole.compiler.graph.folding import gathered
from diastole.compiler.graph.stages import Chain, Ref, Stage, points, replace
from diastole.dsa.fixed import INT32_MAX
from diastole.dsa.isa import GUARD_STRIDE_BITS

Bound = tuple[ir.Index, int]
MOST_GUARD_STRIDE = (1 << (GUARD_STRIDE_BITS - 1)) - 1


def guard_along(guard: Bound, chain: Chain) -> Bound | None:
    """An equal guard whose position moves by 0 or 1 with each step of `chain`, if there is one."""
    index, bound = guard
    factors = affine.coefficients(index)
    start = next((place for place, axis in enumerate(chain) if axis in factors), None)
    if start is None:
        return guard
    if abs(factors[chain[start]]) != 1 or not is_even(factors, chain[start:]):
        return None
    if factors[chain[start]] < 0:
        index = combine([(index, -1)], bound - 1)
    if not start:
        return index, bound
    # 0 <= q < W is 0 <= q * C + c < W * C, for the inner axes' position c < C.
    inner = chain[:start][::-1]
    position = affine.flatten(list(map(affine.of, inner)), [axis.extent for axis in inner])
    index, bound = combine([(index, points(inner)), (position, 1)]), bound * points(inner)
    fits = all(abs(factor) <= MOST_GUARD_STRIDE for _, factor in index.terms)
    return (index, bound) if fits and bound <= INT32_MAX else None


def is_even(factors: dict[ir.Axis, int], chain: Chain) -> bool:
    """Whether a linear form moves by the same amount with each step of `chain`."""
    step = factors.get(chain[0], 0)
    for axis in chain:
        if factors.get(axis, 0) != step:
            return False
        step *= axis.extent
    return True


def runs_along(ref: Ref, axis: ir.Axis, strides: tuple[int, ...] = (0, 1)) -> bool:
    """Whether lanes along `axis` can read `ref` as it lies in memory."""
    if ref.packable:
        return 0 in strides or axis in ref.axes
    guarded = all(guard_along(guard, (axis,)) for guard in ref.guards)
    return guarded and ref.strides.get(axis, 0) in strides


def _walks(ref: Ref, chain: Chain, per_lane: bool) -> bool:
    if ref.packable:
        return (chain[0] in ref.axes) == (chain[-1] in ref.axes)
    if not is_even(ref.strides, chain):
        return False
    if per_lane:
        return all(guard_along(guard, chain) for guard in ref.guards)
    return all(is_even(affine.coefficients(index), chain) for index, _ in ref.guards)


def grow(first: ir.Axis, others: Iterable[ir.Axis], refs: Sequence[Ref], unit: int = 0) -> Chain:
    """The longest chain from `first`.

    With a `unit`, the chain lies along that many lanes, and guards are rewritten to let it grow
    for as long as it leaves some of them idle.
    """
    chain: Chain = (first,)
    left = [axis for axis in others if axis is not first]
    while True:
        per_lane = bool(unit) and points(chain) % unit != 0
        for axis in left:
            if all(_walks(ref, (*chain, axis), per_lane) for ref in refs):
                chain = (*chain, axis)
                left.remove(axis)
                break
        else:
            return chain


def widened(stage: Stage, chain: Chain) -> Stage:
    """The stage with each constant that varies along part of `chain` repeated along all of it."""
    wider: dict[ir.Expr, ir.Expr] = {}
    for ref in stage.refs:
        rest = [axis for axis in ref.axes if axis not in chain]
        if ref.packable and 0 < len(ref.axes) - len(rest) < len(chain):
            wider[ref] = gathered(ref.tensor.name, ref, (*rest, *chain[::-1]))
    return stage.with_body(replace(stage.body, wider))
