"""Loading whole constants before their stage: layers ahead, before a loop, or once for all runs.

While a stage that has all its operands on chip runs, the bus is idle. That time goes to the
constants of later stages, as far as banks are free for them. Neighbours on chip are neighbours in
external memory too, so one transfer brings those of many layers.
"""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field

from diastole.compiler.dsl import ir
from diastole.compiler.nest.nest import Use
from diastole.compiler.schedule.constants import Whole, whole_constant
from diastole.compiler.schedule.residency import Residency, User
from diastole.compiler.schedule.routes import routes
from diastole.compiler.schedule.timeline import Bundle, plan_loads


@dataclass
class Transfer:
    """Constants that lie side by side from `address` on."""

    address: int
    constants: list[Whole]

    @property
    def size_bytes(self) -> int:
        return sum(constant.size_bytes for constant in self.constants)


@dataclass
class Preloads:
    """Transfers, by the first stage of the segment that issues them."""

    before: dict[int, list[Transfer]] = field(default_factory=dict)
    """The segment waits for these, since it uses their banks."""
    during: dict[int, list[Transfer]] = field(default_factory=dict)
    setup: list[Transfer] = field(default_factory=list)


def plan_preloads(residency: Residency, beam_width: int, resident_weights: bool) -> Preloads:
    """Places constants in `residency`. With no `beam_width` none is loaded ahead within a run."""
    preloads, segments = Preloads(), residency.outline.segments
    if not (beam_width or resident_weights):
        return preloads
    bundles = [each for number in range(len(segments)) for each in _bundles(residency, number)]
    if resident_weights:
        bundles = [each for each in bundles if not _keep(residency, each, preloads.setup)]
    for load in plan_loads(residency, bundles, beam_width) if beam_width and bundles else ():
        first = segments[load.issuer].stages.start
        stages = range(first, segments[load.bundle.segment].stages.stop)
        transfers = (preloads.before if load.holds_up else preloads.during).setdefault(first, [])
        _take(residency, load.bundle, load.address, stages, transfers)
    return preloads


def _bundles(residency: Residency, segment: int) -> Iterator[Bundle]:
    """Equal constants of one loop, such as the weights of two time steps, are one bundle."""
    outline = residency.outline
    found: dict[Hashable, Bundle] = {}
    for stage in outline.segments[segment].stages:
        nest = outline.nests[stage]
        by_use: dict[Use, dict[int, Whole]] = {}
        for number, operand in enumerate(nest.operands):
            in_reach = not (operand.rows or operand.tensor in outline.margins)
            by_step = operand.packed and operand.moves
            if isinstance(operand.tensor, ir.Constant) and in_reach and not by_step:
                whole = whole_constant(nest, number, residency.hardware)
                by_use.setdefault(operand.use, {})[number] = whole
        for use, constants in by_use.items():
            wholes = tuple(constants.values())
            size = sum(whole.size_bytes for whole in wholes)
            key = use, tuple(whole.key for whole in wholes)
            bundle = found.setdefault(key, Bundle(segment, wholes, [], size))
            offset = 0
            for number, whole in constants.items():
                bundle.users.append(User(stage, number, offset))
                offset += whole.size_bytes
    yield from found.values()


def _keep(residency: Residency, bundle: Bundle, setup: list[Transfer]) -> bool:
    """Keep a bundle on chip between runs, if the banks that it takes cost less than its load."""
    always, route = range(len(residency.work)), routes(residency.hardware).constants
    best = min(residency.offers(bundle.size_bytes, always, bundle.users), default=None)
    if best is None or best.change >= route.trip_cycles + bundle.size_bytes * route.byte_cycles:
        return False
    _take(residency, bundle, best.address, always, setup)
    return True


def _take(
    residency: Residency, bundle: Bundle, address: int, stages: range, transfers: list[Transfer]
) -> None:
    residency.take(address, bundle.size_bytes, stages, bundle.users)
    for transfer in transfers:
        if transfer.address + transfer.size_bytes == address:
            transfer.constants += bundle.constants
            return
    transfers.append(Transfer(address, list(bundle.constants)))
