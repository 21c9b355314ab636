"""Schedules as TOML that a user can read, edit and give back."""

import tomllib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import tomli_w

from diastole.compiler.graph.stages import OnArray
from diastole.compiler.nest.nest import Nest, Role, Use
from diastole.compiler.schedule.choices import Constraints, StageError, tile_sizes
from diastole.compiler.schedule.outline import Bands
from diastole.compiler.schedule.plan import DOUBLE, SHARED, SINGLE, Schedule
from diastole.compiler.schedule.pools import MIRRORED
from diastole.compiler.schedule.residency import Spot
from diastole.dsa.errors import UserError, suggestion

FORMAT_VERSION = 2
_BUFFERS = {"double": DOUBLE, "single": SINGLE, "shared": SHARED, "mirrored": MIRRORED}
_STATIONARY = ("weights", "input")
_KINDS: dict[str, type] = {
    "stationary": str,
    "on_chip": bool,
    "address": int,
    "tile": dict,
    "order": list,
    "keep": dict,
    "buffers": dict,
    "paired": bool,
    "spill": bool,
}
_HEADER = f"""\
# A schedule changes cycles, never results. What is left out is chosen for you.
#   stationary  the operand that stays in the array: "weights" or "input"
#   on_chip     whether the result stays in the scratchpad for later stages
#   address     the byte of the scratchpad at which it does, if that is free
#   tile        each loop's tile size
#   order       the loops over tiles, outermost first; reduced loops come last
#   keep        an operand, and the loop for which it stays on chip
#   buffers     "double", "single", "shared" (single, in the same banks as others), or "mirrored"
#               (loaded once, into both buffers of another operand)
#   paired      the array's two operands share their banks
#   spill       temporaries live in the scratchpad instead of the accumulator
# For the whole program:
#   prune       false keeps dead channels
#   preload_beam  how widely to search for when to load whole constants ahead; 0 loads none
#   [[bands]]   the stages from `first` to `last` run band by band, `size` rows of `last` at a time;
#               with `staggered`, `first` runs a band ahead; with `rolling`, halos are kept
version = {FORMAT_VERSION}
"""
_VERSION_2_KEYS = ("prune", "preload_beam", "bands")
MOST_BEAM = 1024


@dataclass(frozen=True)
class ScheduleFile:
    """What a user has fixed. The default fixes nothing."""

    stages: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """Each stage's settings by its name."""
    bands: tuple[Bands, ...] = ()
    prune: bool = True
    preload_beam: int | None = None
    version: int = FORMAT_VERSION
    printed_earlier: bool = False
    """An earlier compiler printed it, so some of its stages may be other ones now."""

    def without(self, stage: str) -> "ScheduleFile":
        return replace(self, stages={name: s for name, s in self.stages.items() if name != stage})

    def setting(self, key: str) -> dict[str, Any]:
        """By stage, for those that have it."""
        return {name: own[key] for name, own in self.stages.items() if key in own}


def _value(value: object) -> str:
    if isinstance(value, dict):
        pairs = (tomli_w.dumps({key: item}).strip() for key, item in value.items())
        return "{ " + ", ".join(pairs) + " }" if value else "{}"
    if isinstance(value, list):
        return f"[{', '.join(map(_value, value))}]"
    return tomli_w.dumps({"v": value}).removeprefix("v = ").strip()


def format_schedules(
    stages: Iterable[tuple[Nest, Schedule, Sequence[Spot | None]]],
    bands: Iterable[Bands],
    *,
    prune: bool,
    preload_beam: int,
) -> str:
    """Takes each nest with its schedule and the places of its operands that stay on chip."""
    parts = [f"{_HEADER}prune = {_value(prune)}\npreload_beam = {preload_beam}\n"]
    parts += [f"[[bands]]\n{tomli_w.dumps(each._asdict())}" for each in bands]
    for nest, schedule, spots in stages:
        names = [loop.name for loop in nest.loops]
        moved = [(n, operand.name) for n, operand in enumerate(nest.operands) if not spots[n]]
        depths = {depth: word for word, depth in _BUFFERS.items()}
        kind = nest.stage.kind
        settings = {
            "stationary": kind.stationary if isinstance(kind, OnArray) else None,
            "on_chip": spots[-1] is not None,
            "address": spots[-1] and spots[-1].address,
            "tile": dict(zip(names, schedule.tiles, strict=True)),
            "order": [names[loop] for loop in schedule.order],
            "keep": {
                name: names[kept] for n, name in moved if (kept := schedule.keep[n]) is not None
            },
            "buffers": {name: depths[schedule.buffers[n]] for n, name in moved},
            "paired": schedule.paired if nest.product else None,
            "spill": schedule.spill or None,
        }
        loops = ", ".join(f"{loop.name!r} {loop.extent} {loop.role.value}" for loop in nest.loops)
        lines = [f"[stage.{_value(nest.stage.name)}]", f"# loops: {loops or 'none'}"]
        lines += [
            f"{key} = {_value(value)}" for key, value in settings.items() if value is not None
        ]
        parts.append("\n".join(lines) + "\n")
    return "\n".join(parts)


def parse_schedules(text: str) -> ScheduleFile:
    """Read the text, and check all that can be checked without the stages."""
    try:
        document = tomllib.loads(text.removeprefix("\ufeff"))
    except (ValueError, RecursionError) as error:
        raise UserError(f"The schedule is not valid TOML: {error}.") from error
    for key in document:
        _choose("The schedule", "setting", key, ("version", *_VERSION_2_KEYS, "stage"))
    is_newer = not document.keys().isdisjoint(_VERSION_2_KEYS)
    version = document.get("version", FORMAT_VERSION if is_newer else 1)
    if type(version) is not int or not 1 <= version <= FORMAT_VERSION:
        raise UserError(
            f"The schedule has version {version!r}, and this Diastole reads versions 1 to "
            f"{FORMAT_VERSION}. Upgrade Diastole, or print the schedule again."
        )
    stages = document.get("stage", {})
    if not isinstance(stages, dict) or not all(isinstance(item, dict) for item in stages.values()):
        raise UserError('The schedule must give each stage a table, as in [stage."conv1"].')
    for name, settings in stages.items():
        for key, value in settings.items():
            _choose(f"Stage {name!r}", "setting", key, _KINDS)
            if not isinstance(value, _KINDS[key]):
                kind = {
                    str: "a word",
                    int: "a whole number",
                    bool: "true or false",
                    dict: "a table",
                    list: "a list",
                }
                raise UserError(f"Stage {name!r}: {key} = {value!r} must be {kind[_KINDS[key]]}.")
        _choose(
            f"Stage {name!r}",
            "stationary operand",
            settings.get("stationary", "input"),
            _STATIONARY,
        )
    if version == 1:
        if is_newer:
            raise UserError("prune, preload_beam and bands came with version 2. Use version = 2.")
        # Its stages, loops and free banks are those of a compiler that did none of these.
        return ScheduleFile(
            stages, prune=False, preload_beam=0, version=1, printed_earlier="\n# loops: " in text
        )
    prune, beam = document.get("prune", True), document.get("preload_beam")
    if not isinstance(prune, bool):
        raise UserError(f"The schedule's prune = {prune!r} must be true or false.")
    if beam is not None and not (type(beam) is int and 0 <= beam <= MOST_BEAM):
        raise UserError(
            f"The schedule's preload_beam = {beam!r} must be a whole number from 0 to {MOST_BEAM}."
        )
    return ScheduleFile(stages, _parse_bands(document.get("bands", [])), prune, beam)


def _parse_bands(entries: object) -> tuple[Bands, ...]:
    kinds = {"first": str, "last": str, "size": int}
    optional = {"staggered": bool, "rolling": bool}
    if isinstance(entries, list) and all(
        isinstance(entry, dict)
        and optional | {key: type(value) for key, value in entry.items()} == kinds | optional
        for entry in entries
    ):
        return tuple(Bands(**entry) for entry in entries)
    raise UserError(
        "Each set of bands is a table [[bands]] with two stages and a number, as in "
        'first = "conv1", last = "conv3" and size = 8. It may also have staggered = true or '
        "rolling = true."
    )


def _choose(where: str, what: str, word: object, choices: Iterable[str]) -> int:
    names = list(choices)
    if word not in names:
        legal = f"The choices are {', '.join(map(repr, names)) or 'none'}."
        hint = suggestion(str(word), names)
        raise UserError(
            f"{where} has no {what} {word!r}. {hint if '?' in hint else ''} {legal}".replace(
                "  ", " "
            )
        )
    return names.index(str(word))


def constraints(nest: Nest, settings: Mapping[str, Any]) -> Constraints:
    """One stage's settings, by loop and operand number."""
    try:
        return _constraints(nest, settings)
    except UserError as error:
        raise StageError(nest.stage.name, str(error)) from None


def _constraints(nest: Nest, settings: Mapping[str, Any]) -> Constraints:
    where = f"Stage {nest.stage.name!r}"

    def loop(name: object) -> int:
        return _choose(where, "loop", name, (loop.name for loop in nest.loops))

    def operand(name: str) -> int:
        return _choose(where, "operand", name, (operand.name for operand in nest.operands))

    tiles = tuple((loop(name), size) for name, size in settings.get("tile", {}).items())
    for number, size in tiles:
        least, most = tile_sizes(nest.loops[number])[0], tile_sizes(nest.loops[number])[-1]
        if type(size) is not int or not least <= size <= most:
            raise UserError(
                f"{where}: the tile of loop {nest.loops[number].name!r} is {size!r}, and must be "
                f"a whole number from {least} to {most}."
            )
    order = tuple(map(loop, settings["order"])) if "order" in settings else None
    if order is not None:
        reduced = [nest.loops[number].role is Role.REDUCED for number in order]
        if sorted(order) != list(range(len(nest.loops))) or reduced != sorted(reduced):
            raise UserError(
                f"{where}: the order must name every loop once, the reduced ones last, as in "
                f"order = {_value([loop.name for loop in nest.loops])}."
            )
    kept = {operand(name): loop(across) for name, across in settings.get("keep", {}).items()}
    if any(nest.operands[number].use is Use.RESULT for number in kept):
        raise UserError(f"{where}: `keep` is for operands. For the result, use on_chip = true.")
    buffers = tuple(
        (operand(name), list(_BUFFERS.values())[_choose(where, "buffering", word, _BUFFERS)])
        for name, word in settings.get("buffers", {}).items()
    )
    keep = tuple(map(kept.get, range(len(nest.operands)))) if "keep" in settings else None
    return Constraints(tiles, order, keep, buffers, settings.get("paired"), settings.get("spill"))
