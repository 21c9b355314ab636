"""Putting a stage's pools of buffers into the banks that are free."""

from collections.abc import Sequence

from diastole.compiler.dsl import ir
from diastole.compiler.nest.nest import Nest, Use
from diastole.compiler.schedule.pools import Pool, fit

_RELEASE_ORDER = {Use.STREAMED: 0, Use.STATIONARY: 0, Use.VECTOR: 1, Use.RESULT: 2}


class BankAllocator:
    """Prefers the banks that were released longest ago, so that loads can run a stage ahead."""

    def __init__(self, banks: int, prefetch: bool) -> None:
        self.prefetch = prefetch
        self._released = [0] * banks
        self._clock = 0

    def allocate(self, nest: Nest, pools: Sequence[Pool], runs: Sequence[range]) -> list[int]:
        """The first bank of each pool."""
        self._clock += len(_RELEASE_ORDER)
        firsts = (self.prefetch and self._oldest(nest, pools, runs)) or _in_order(pools, runs)
        for pool, first in zip(pools, firsts, strict=True):
            for number in pool.operands:
                self.use(range(first, first + pool.banks * pool.depth), nest.operands[number].use)
        return firsts

    def use(self, banks: range, use: Use) -> None:
        for bank in banks:
            self._released[bank] = self._clock + _RELEASE_ORDER[use]

    def latest_banks(self) -> list[int]:
        """Those of the stage that was allocated last."""
        return [bank for bank, released in enumerate(self._released) if released >= self._clock]

    def avoid(self, banks: Sequence[int]) -> None:
        """The stage after the next uses these, so the next should take others if it can."""
        for bank in banks:
            self._released[bank] = max(self._released[bank], self._clock - 1)

    def _oldest(self, nest: Nest, pools: Sequence[Pool], runs: Sequence[range]) -> list[int] | None:
        def urgency(number: int) -> tuple[bool, int]:
            operands = [nest.operands[member] for member in pools[number].operands]
            waits = not any(isinstance(operand.tensor, ir.Constant) for operand in operands)
            return waits, min((_RELEASE_ORDER[operand.use] for operand in operands), default=2)

        firsts = [0] * len(pools)
        left = sorted(range(len(pools)), key=urgency)
        free = list(runs)
        while left:
            number = left.pop(0)
            need = pools[number].banks * pools[number].depth
            rest = [pools[other] for other in sorted(left)]
            places = [
                (start, run) for run in free for start in range(run.start, run.stop - need + 1)
            ]
            places.sort(key=lambda place: max(self._released[place[0] : place[0] + need]))
            for start, run in places:
                pieces = [range(run.start, start), range(start + need, run.stop)]
                after = sorted([other for other in free if other != run] + pieces, key=len)
                if fit(rest, [len(piece) for piece in after]) is not None:
                    firsts[number], free = start, [piece for piece in after if piece]
                    break
            else:
                return None
        return firsts


def _in_order(pools: Sequence[Pool], runs: Sequence[range]) -> list[int]:
    cursors = [run.start for run in runs]
    firsts = []
    for pool, run in zip(pools, fit(pools, [len(run) for run in runs]) or [], strict=True):
        firsts.append(cursors[run])
        cursors[run] += pool.banks * pool.depth
    return firsts
