"""Giving temporaries their banks in an accumulator of one port.

A pass that reads and writes one such bank runs at half pace, so a chain of passes goes back and
forth between the two. The array then has no bank to work ahead in, which a long chain is worth.
"""

from collections.abc import Iterable, Sequence

from diastole.compiler.dsl import ir
from diastole.compiler.graph.stages import points
from diastole.compiler.nest.passes import Pass, Temporary

Banks = dict[Temporary, int]

HANDOVER_STEPS = 0.5
"""For each vector of results: what the array and the lanes lose by taking turns."""


def alternating_banks(passes: Sequence[Pass], sums: Temporary | None, array_steps: float) -> Banks:
    """The bank of each temporary, or none if they do as well side by side.

    The array, if it makes `sums`, takes `array_steps` for each element of the result.
    Temporaries as large as those sums share a bank at no cost.
    """
    banks: Banks = {sums: 0} if sums else {}
    for made in passes[:-1]:
        taken = [banks[source] for source in _temporaries(made)]
        banks[made.out] = 1 - round(sum(taken) / len(taken)) if taken else 0
    users: dict[Temporary, list[Pass]] = {temporary: [] for temporary in banks}
    for made in passes:
        for temporary in users.keys() & {made.out, *_temporaries(made)}:
            users[temporary].append(made)
    for temporary in reversed(banks):
        before = _steps(users[temporary], banks)
        banks[temporary] ^= 1
        if temporary is sums or _steps(users[temporary], banks) >= before:
            banks[temporary] ^= 1
    results = points(passes[-1].out.axes) if passes else 1
    free = sums.axes if sums else None
    apart, together = _steps(passes, banks, free), _steps(passes, dict.fromkeys(banks, 0), free)
    if sums:
        apart += (array_steps + HANDOVER_STEPS) * results
        together = max(together, array_steps * results)
    return banks if apart < together else {}


def _temporaries(made: Pass) -> list[Temporary]:
    return [source for source in made.sources if isinstance(source, Temporary)]


def _steps(passes: Iterable[Pass], banks: Banks, free: frozenset[ir.Axis] | None = None) -> float:
    total = 0
    for made in passes:
        sources, size = _temporaries(made), points((*made.out.axes, *made.reduced))
        reads = sum(points(source.axes) == size for source in sources)
        shares_a_bank = any(banks[source] == banks.get(made.out) for source in sources)
        slowed = shares_a_bank and any(slot.axes != free for slot in (made.out, *sources))
        total += size * max(reads, 1) * (2 if slowed else 1)
    return total
