"""The syntax of Liberty files: nested groups of attributes, lookup tables and units."""

import bisect
import gzip
import io
import math
import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from diastole.dsa.errors import UserError
from diastole.dsa.files import read_bytes

_LIMIT_BYTES = 1 << 30
_DEEPEST = 32
_STRING = r'"(?:[^"\\]|\\.)*"'
_SPACE = r"(?:[\s;]|\\[ \t]*\n|/\*.*?\*/|//[^\n]*)*+"
_STATEMENT = re.compile(
    rf"{_SPACE}(?:(?P<close>\}})|(?P<end>\Z)|(?P<key>[\w.]+)\s*(?:"
    rf":\s*(?P<value>{_STRING}|(?:[^;\n}}/]|/(?![*/]))*)"
    rf'|\((?P<arguments>(?:{_STRING}|[^)"])*+)\){_SPACE}(?P<open>\{{)?))',
    re.DOTALL,
)
_LEADING_SPACE = re.compile(_SPACE, re.DOTALL)
_REPEATED = ("fanout_length",)
"""Attributes that a group has many of. Their numbers are kept as one list."""
_PREFIXES = {"f": 1e-15, "p": 1e-12, "n": 1e-9, "u": 1e-6, "m": 1e-3, "": 1.0}


@dataclass
class Group:
    """`kind (name) { attributes and groups }`."""

    kind: str
    name: str
    path: Path
    line: int
    attributes: dict[str, str] = field(default_factory=dict)
    children: list["Group"] = field(default_factory=list)

    def all(self, *kinds: str) -> list["Group"]:
        return [child for child in self.children if child.kind in kinds]

    def first(self, kind: str) -> "Group | None":
        return next((child for child in self.children if child.kind == kind), None)

    def descendants(self, kind: str) -> Iterator["Group"]:
        for child in self.children:
            if child.kind == kind:
                yield child
            yield from child.descendants(kind)

    def text(self, key: str) -> str:
        return self.attributes.get(key, "")

    def numbers(self, key: str) -> list[float]:
        """Every number of an attribute, in order: none if it is absent."""
        try:
            found = [float(word) for word in re.findall(r'[^\s",\\]+', self.text(key))]
        except ValueError as error:
            raise self.refuse(f"{key} is not a number or a list of numbers") from error
        if not all(map(math.isfinite, found)):
            raise self.refuse(f"{key} is not finite")
        return found

    def number(self, key: str, default: float | None = None) -> float:
        found = self.numbers(key)
        if found:
            return found[0]
        if default is None:
            raise self.refuse(f"{key} is missing")
        return default

    def refuse(self, cause: str) -> UserError:
        return UserError(f"{self.path}:{self.line}: in {self.kind} ({self.name}), {cause}.")


@dataclass(frozen=True)
class Table:
    """A value against an input's transition time in ns and an output's load in pF."""

    slews_ns: tuple[float, ...]
    loads_pf: tuple[float, ...]
    values: tuple[tuple[float, ...], ...]

    def at(self, slew_ns: float, load_pf: float) -> float:
        """Bilinear inside the table, and extrapolated beyond it."""
        low, high, weight = _segment(self.slews_ns, slew_ns)
        left, right, part = _segment(self.loads_pf, load_pf)
        below, above = self.values[low], self.values[high]
        first = below[left] + (below[right] - below[left]) * part
        second = above[left] + (above[right] - above[left]) * part
        return first + (second - first) * weight


def _segment(axis: tuple[float, ...], point: float) -> tuple[int, int, float]:
    if len(axis) == 1:
        return 0, 0, 0.0
    high = bisect.bisect(axis, point, 1, len(axis) - 1)
    return high - 1, high, (point - axis[high - 1]) / (axis[high] - axis[high - 1])


class Liberty:
    """A parsed file, and what one of each of its units is worth."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.text = _read(path)
        self.root = _parse(self.text, path)
        self.ns = self._unit("time_unit", "s", "1ns") / 1e-9
        self.pf = self._unit("capacitive_load_unit", "f", "1pf") / 1e-12
        self.uw = self._unit("leakage_power_unit", "w", "1nW") / 1e-6
        volts = self._unit("voltage_unit", "v", "1V")
        self.pj = self.pf * volts**2
        self.supply_volts = self.root.number("nom_voltage", 1 / volts) * volts
        templates = self.root.all("lu_table_template", "power_lut_template")
        self._templates = {template.name: template for template in templates}

    def _unit(self, key: str, symbol: str, default: str) -> float:
        text = re.sub(r'[\s",]', "", self.root.text(key) or default).lower()
        match = re.fullmatch(rf"(\d+\.?\d*)([fpnum]?){symbol}", text)
        if match is None:
            raise self.root.refuse(f"{key} is {text!r}, not a unit such as {default}")
        return float(match[1]) * _PREFIXES[match[2]]

    def leakage_uw(self, cell: Group) -> float:
        """The cell's stated leakage, or else the mean over its states of the sum over its rails."""
        states: dict[str, float] = {}
        for rail in cell.all("leakage_power"):
            states[rail.text("when")] = states.get(rail.text("when"), 0) + rail.number("value")
        default = self.root.number("default_cell_leakage_power", 0)
        mean = states.get("", sum(states.values()) / len(states)) if states else default
        return cell.number("cell_leakage_power", mean) * self.uw

    def tables(self, parent: Group, kinds: tuple[str, ...], unit: float) -> list[Table]:
        """The tables of these kinds directly under `parent`, with values times `unit`."""
        return [self._table(group, unit) for group in parent.all(*kinds)]

    def _table(self, group: Group, unit: float) -> Table:
        template = self._templates.get(group.name, group)
        axes = [
            group.numbers(key) or template.numbers(key) or [0.0]
            for key in ("index_1", "index_2", "index_3")
        ]
        values = [value * unit for value in group.numbers("values")]
        if len(values) == 1:
            axes = [[0.0]] * 3
        if len(values) != math.prod(map(len, axes)):
            raise group.refuse("the number of values does not match the indices")
        if any(axis != sorted(set(axis)) for axis in axes):
            raise group.refuse("an index does not rise")
        # A third axis is the load of another output, which is taken at its least.
        values = values[:: len(axes[2])]
        width = len(axes[1])
        rows = [tuple(values[start : start + width]) for start in range(0, len(values), width)]
        first, second = axes[:2]
        if "capacitance" in template.text("variable_1"):
            first, second, rows = second, first, list(zip(*rows, strict=True))
        elif "transition" in template.text("variable_2"):
            # A setup time, against two transitions: both edges are taken to be alike.
            square = Table(tuple(first), tuple(second), tuple(rows))
            second, rows = [0.0], [(square.at(slew, slew),) for slew in first]
        return Table(
            tuple(slew * self.ns for slew in first),
            tuple(load * self.pf for load in second),
            tuple(rows),
        )


def liberty_files(path: Path) -> list[Path]:
    """`path`, or the Liberty files in it if it is a folder."""
    return sorted([*path.glob("*.lib"), *path.glob("*.lib.gz")]) if path.is_dir() else [path]


def _read(path: Path) -> str:
    data = read_bytes(path, _LIMIT_BYTES)
    if data.startswith(b"\x1f\x8b"):
        try:
            data = gzip.GzipFile(fileobj=io.BytesIO(data)).read(_LIMIT_BYTES)
        except (OSError, EOFError, zlib.error) as error:
            raise UserError(f"{path}: the gzip stream is damaged: {error}.") from error
    return data.decode("utf-8-sig", errors="replace").replace("\r\n", "\n")


def _parse(text: str, path: Path) -> Group:
    stack = [Group("file", "", path, 1)]
    position, line = 0, 1
    while (match := _STATEMENT.match(text, position)) and match["end"] is None:
        if (match["close"] and len(stack) == 1) or len(stack) > _DEEPEST:
            break
        line += text.count("\n", position, match.end())
        position = match.end()
        if match["close"]:
            stack.pop()
        elif match["open"]:
            group = Group(match["key"], match["arguments"].strip().strip('"'), path, line)
            stack[-1].children.append(group)
            stack.append(group)
        else:
            value = match["arguments"] if match["value"] is None else match["value"]
            key, attributes = match["key"], stack[-1].attributes
            earlier = f"{attributes[key]}, " if key in _REPEATED and key in attributes else ""
            attributes[key] = earlier + value.strip().strip('"')
    if match is None or match["end"] is None:
        space = _LEADING_SPACE.match(text, position)
        start = space.end() if space else position
        line += text.count("\n", position, start)
        raise UserError(
            f"{path}:{line}: cannot read {text[start : start + 20]!r} as Liberty. "
            "Give a whole .lib file in text form, plain or gzipped."
        )
    if len(stack) > 1:
        raise stack[-1].refuse(
            "the file ends before the closing brace. Is it truncated? Copy it again"
        )
    library = stack[0].first("library")
    if library is None:
        raise UserError(f"{path}: there is no `library` group. Give a Liberty (.lib) file.")
    return library
