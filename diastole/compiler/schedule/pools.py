"""Grouping a stage's buffers into banks, so that engines that work at once never share one."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from diastole.compiler.nest.nest import Use
from diastole.compiler.schedule.plan import (
    DOUBLE,
    FIRST_POOL_PHASE,
    SHARED,
    SINGLE,
    Planner,
    Refusal,
    Schedule,
    Tiling,
)
from diastole.dsa import isa

MIRRORED = 3
"""A depth for an operand that is loaded once: into both buffers of a neighbour, taking no bank."""
_HOSTS = {
    Use.STREAMED: (Use.STATIONARY,),
    Use.STATIONARY: (Use.STREAMED, Use.STATIONARY),
    Use.VECTOR: (Use.VECTOR, Use.RESULT),
    Use.RESULT: (),
}
"""The ports whose double buffers may take a mirrored operand, best first."""
_SHARED_POOL = (SHARED, Use.RESULT, 0)
_SPILLED_BYTES = 4


class Pool(NamedTuple):
    """Buffers that lie side by side in `banks` banks, twice over if `depth` is 2."""

    operands: tuple[int, ...]
    uses: frozenset[Use]
    banks: int
    depth: int
    spilled: bool = False
    """The temporaries lie behind them."""


def group_buffers(planner: Planner, schedule: Schedule, tiling: Tiling) -> list[Pool] | Refusal:
    """Buffers share a pool if they have the same port, and are filled at the same times."""
    if not (planner.moved or any(tiling.spilled)):
        return []
    operands, sizes, runs = planner.nest.operands, tiling.buffer_bytes, planner.capacity.runs
    groups: dict[tuple[int, Use, int], list[int]] = {}
    mirrored = []
    for number in planner.moved:
        level, port, depth = tiling.levels[number], operands[number].use, schedule.buffers[number]
        if schedule.paired and port is Use.STREAMED:
            port = Use.STATIONARY
        if depth == SHARED:
            key = _SHARED_POOL
        elif depth >= DOUBLE and level:
            key = DOUBLE, port, level
        elif depth == MIRRORED:
            mirrored.append(number)
            continue
        else:
            key = SINGLE, port, 0
        groups.setdefault(key, []).append(number)
    for number in mirrored:
        ports = _HOSTS[operands[number].use]
        hosts = (key for port in ports for key in groups if key[:2] == (DOUBLE, port))
        if (host := next(hosts, None)) is None:
            name = operands[number].name
            return Refusal(f"no double buffer beside {name!r} could hold its two copies", ())
        groups[host].append(number)
    spilled_bytes = _SPILLED_BYTES * sum(itertools.compress(tiling.slot_sizes, tiling.spilled))
    if spilled_bytes:
        groups.setdefault(_SHARED_POOL, [])
    pools = []
    for key, members in groups.items():
        spills = spilled_bytes > 0 and key == _SHARED_POOL
        size = sum([sizes[number] for number in members]) + (spilled_bytes if spills else 0)
        uses = frozenset([operands[number].use for number in members])
        banks = -(-size // planner.hardware.bank_bytes)
        pools.append(Pool(tuple(members), uses, banks, max(key[0], SINGLE), spills))
    pools.sort(key=lambda pool: -pool.banks * pool.depth)
    doubles = len([pool for pool in pools if pool.depth == DOUBLE])
    if doubles <= isa.PHASES - FIRST_POOL_PHASE and fit(pools, runs) is not None:
        return pools
    needed = sum([pool.banks * pool.depth for pool in pools])
    largest = max(planner.moved, key=sizes.__getitem__, default=None)
    every_loop = range(len(planner.extents))
    blamed = every_loop if largest is None or spilled_bytes else operands[largest].loops
    free = " + ".join(map(str, runs)) or "0"
    return Refusal(f"it needs {needed} scratchpad banks and {free} are free", tuple(blamed))


def fit(pools: Sequence[Pool], runs: Sequence[int]) -> list[int] | None:
    """The run of banks that takes each pool: the first with enough."""
    left, chosen = list(runs), []
    for pool in pools:
        need = pool.banks * pool.depth
        for run, banks in enumerate(left):
            if banks >= need:
                left[run] -= need
                chosen.append(run)
                break
        else:
            return None
    return chosen
