"""Technology files: finding, checking and writing them."""

import dataclasses
import functools
import math
import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import tomli_w

from diastole.dsa.cost.devices import BOARDS, DEVICES, SOC_PERIOD_NS, device
from diastole.dsa.cost.formula import AREAS, CONSTANT, COUNTS, VARIABLES, Formula, factors
from diastole.dsa.cost.macros import Macro
from diastole.dsa.cost.technology import FEATURES, LOGIC_BLOCKS, EnergyCosts, Fabric, Technology
from diastole.dsa.errors import UserError, suggestion
from diastole.dsa.files import read_toml

VERSION = 2
DEFAULT = "ihp-sg13g2"
SHIPPED = Path(__file__).with_name("technologies")
_LARGEST = 1e15
"""Above any real figure, and low enough that no product of figures overflows."""
_HEADER = """\
# A Diastole technology. Copy it, edit it and select it with --tech FILE.
# A formula is a table of terms: "rows*cols" = 9000 adds 9000 for each cell of the array.
"""

_FIRST_VERSION_PRICES = {
    "mac_pj": ("array", ("macs",)),
    "vector_op_pj": ("vector", ("vector_ops",)),
    "instruction_pj": ("control", ("instructions",)),
    "interconnect_byte_pj": (
        "scratchpad",
        ("scratchpad_reads*window_bytes", "scratchpad_writes*window_bytes"),
    ),
}
"""Version 1 had one price for each kind of event. These are its block and its terms."""
_ENERGY_NUMBERS = ("external_byte_pj", "leakage_mw_per_mm2", "idle_clock_fraction")


def shipped_names() -> list[str]:
    """The technologies that come with the package."""
    return sorted(path.stem for path in SHIPPED.glob("*.toml"))


def load_process(technology: str | os.PathLike[str] | None, part: str | None) -> Technology:
    """The technology that is named, or else that of the FPGA `part`, or else the default."""
    return load_technology(technology or (device(part).name if part else None))


def load_technology(source: str | os.PathLike[str] | None = None) -> Technology:
    """A shipped technology by its name or by one of its devices or boards, or a technology file."""
    name_or_path = DEFAULT if source is None else os.fspath(source)
    name = name_or_path.lower()
    if name in BOARDS:
        return _in_soc(BOARDS[name].part.family)
    name = DEVICES[name].family if name in DEVICES else name
    if name in shipped_names():
        return _shipped(name)
    if Path(name_or_path).suffix or Path(name_or_path).is_file():
        return read_technology(Path(name_or_path))
    raise UserError(
        f"There is no technology {name_or_path!r}. {suggestion(name, shipped_names())} "
        "A technology file works too: `diastole calibrate` makes one."
    )


@functools.cache
def _shipped(name: str) -> Technology:
    return read_technology(SHIPPED / f"{name}.toml")


@functools.cache
def _in_soc(family: str) -> Technology:
    """An SoC is always placed for timing, and its build checks the clock of the machine in it."""
    return dataclasses.replace(_shipped(family), logic_ns=Formula({CONSTANT: SOC_PERIOD_NS}))


def read_technology(path: Path) -> Technology:
    """The technology in a file, with every key and value checked."""
    top = _Table(read_toml(path), path)
    if top.get("version") not in (1, VERSION):
        raise top.refuse("version", f"only versions 1 and {VERSION} can be read. Calibrate again")
    logic_key = "fpga" if "fpga" in top.items else "logic_um2"
    top.allow(
        ("version", "name", "basis", "caveat", "features", "clock", "energy", logic_key, "sram")
    )
    clock = top.table("clock")
    clock.allow(("logic_ns", "after_sram_ns"))
    logic_ns = clock.formula("logic_ns")
    if logic_ns.coefficients.get("1", 0) < 1e-3:
        raise clock.refuse("logic_ns", 'it needs a term "1" of 0.001 or more')
    energy = _energy(top.table("energy"), top.get("version"))
    if energy.idle_clock_fraction > 1:
        raise top.table("energy").refuse("idle_clock_fraction", "it must be from 0 to 1")
    fabric = _fabric(top.table("fpga")) if logic_key == "fpga" else None
    return Technology(
        name=top.text("name"),
        basis=top.text("basis"),
        logic_um2=fabric_um2(fabric) if fabric else top.formulas("logic_um2"),
        logic_ns=logic_ns,
        after_sram_ns=clock.formula("after_sram_ns"),
        macros=_macros(top),
        energy=energy,
        fabric=fabric,
        features=_features(top),
        caveat=top.text("caveat") if "caveat" in top.items else "",
    )


def format_technology(technology: Technology) -> str:
    """The text of a file that reads back as `technology`."""

    def tables(formulas: Mapping[str, Formula]) -> dict[str, Any]:
        return {block: dict(formula.coefficients) for block, formula in formulas.items()}

    def fields(record: object) -> dict[str, Any]:
        items = vars(record).items()
        return {key: tables(each) if isinstance(each, Mapping) else each for key, each in items}

    document: dict[str, Any] = {
        "version": VERSION,
        "name": technology.name,
        "basis": technology.basis,
        **({"caveat": technology.caveat} if technology.caveat else {}),
        "features": list(technology.features),
        "clock": tables(
            {"logic_ns": technology.logic_ns, "after_sram_ns": technology.after_sram_ns}
        ),
        "energy": fields(technology.energy),
    }
    if technology.fabric:
        document["fpga"] = fields(technology.fabric)
    else:
        document["logic_um2"] = tables(technology.logic_um2)
    document["sram"] = [dataclasses.asdict(macro) for macro in technology.macros]
    return f"{_HEADER}\n{tomli_w.dumps(document)}"


def fabric_um2(fabric: Fabric) -> dict[str, Formula]:
    """The area that each block is charged for its LUTs, flip-flops and DSPs."""
    blocks: dict[str, dict[str, float]] = {}
    for formulas, unit_um2 in (
        (fabric.luts, fabric.lut_um2),
        (fabric.flip_flops, fabric.flip_flop_um2),
        (fabric.dsps, fabric.dsp_um2),
    ):
        for block, formula in formulas.items():
            terms = blocks.setdefault(block, {})
            for term, units in formula.coefficients.items():
                terms[term] = terms.get(term, 0) + units * unit_um2
    return {block: Formula(terms) for block, terms in blocks.items()}


def _features(top: "_Table") -> tuple[str, ...]:
    names = top.items.get("features", [])
    if not isinstance(names, list) or not all(name in FEATURES for name in names):
        raise top.refuse("features", f"it must be a list of some of {', '.join(FEATURES)}")
    return tuple(names)


def _energy(table: "_Table", version: int) -> EnergyCosts:
    if version == VERSION:
        table.allow(("event_pj", "clock_pj", *_ENERGY_NUMBERS))
        table.table("event_pj").allow(LOGIC_BLOCKS)
        event_pj, clock_pj = (table.formulas(key, counted=True) for key in ("event_pj", "clock_pj"))
    else:
        table.allow((*_FIRST_VERSION_PRICES, "clock_pj_per_mm2", *_ENERGY_NUMBERS))
        event_pj = {
            block: Formula(dict.fromkeys(terms, table.number(key)))
            for key, (block, terms) in _FIRST_VERSION_PRICES.items()
        }
        clock_pj = {"logic": Formula({"cycles*logic_mm2": table.number("clock_pj_per_mm2")})}
    return EnergyCosts(event_pj, clock_pj, *map(table.number, _ENERGY_NUMBERS))


def _fabric(table: "_Table") -> Fabric:
    table.allow([each.name for each in dataclasses.fields(Fabric)])
    family, families = table.text("family"), sorted({part.family for part in DEVICES.values()})
    if family not in families:
        raise table.refuse("family", f"it must be one of {', '.join(families)}")
    return Fabric(
        family,
        luts=table.formulas("luts"),
        flip_flops=table.formulas("flip_flops"),
        dsps=table.formulas("dsps"),
        lut_um2=table.number("lut_um2"),
        flip_flop_um2=table.number("flip_flop_um2"),
        dsp_um2=table.number("dsp_um2"),
    )


def _macros(top: "_Table") -> tuple[Macro, ...]:
    entries = top.get("sram")
    if not (isinstance(entries, list) and entries and all(isinstance(e, dict) for e in entries)):
        raise top.refuse("sram", "it must be one or more [[sram]] tables")
    macros = []
    for number, entry in enumerate(entries, 1):
        table = _Table(entry, top.path, f"sram[{number}].")
        macros.append(table.macro())
        for key in ("words", "bits", "ports", "area_um2"):
            if table.number(key) == 0:
                raise table.refuse(key, "it must be more than zero")
    return tuple(macros)


@dataclasses.dataclass(frozen=True)
class _Table:
    """A TOML table that knows where it stands, so that each refusal can say so."""

    items: Mapping[str, Any]
    path: Path
    prefix: str = ""

    def refuse(self, key: str, cause: str) -> UserError:
        value = self.items[key]
        shown = "" if isinstance(value, dict | list) else f" = {value!r}"
        return UserError(f"{self.path}: {self.prefix}{key}{shown}: {cause}.")

    def allow(self, keys: Collection[str]) -> None:
        for key in self.items:
            if key not in keys:
                raise UserError(
                    f"{self.path}: there is no key {self.prefix + key!r}. {suggestion(key, keys)}"
                )

    def get(self, key: str) -> Any:
        if key not in self.items:
            raise UserError(
                f"{self.path}: {self.prefix}{key} is missing. Start from a file that "
                f"`diastole calibrate` wrote, or from one in {SHIPPED}."
            )
        return self.items[key]

    def table(self, key: str) -> "_Table":
        if not isinstance(self.get(key), dict):
            raise self.refuse(key, "it must be a table")
        return _Table(self.items[key], self.path, f"{self.prefix}{key}.")

    def text(self, key: str) -> str:
        value = self.get(key)
        if not (isinstance(value, str) and value.strip() and value.isprintable()):
            raise self.refuse(key, "it must be one line of text")
        return value

    def number(self, key: str) -> float:
        value = self.get(key)
        if type(value) not in (int, float) or not 0 <= value <= _LARGEST:
            raise self.refuse(key, f"it must be a number from 0 to {_LARGEST:g}")
        return float(value)

    def whole(self, key: str) -> int:
        value = self.number(key)
        if value != math.floor(value):
            raise self.refuse(key, "it must be a whole number")
        return int(value)

    def flag(self, key: str) -> bool:
        value = self.get(key)
        if not isinstance(value, bool):
            raise self.refuse(key, "it must be true or false")
        return value

    def macro(self) -> Macro:
        fields = dataclasses.fields(Macro)
        self.allow([each.name for each in fields])
        readers: dict[Any, Any] = {
            str: self.text,
            int: self.whole,
            float: self.number,
            bool: self.flag,
        }
        return Macro(
            **{
                each.name: readers[each.type](each.name)
                for each in fields
                if each.name in self.items or each.default is dataclasses.MISSING
            }
        )

    def formula(self, key: str, counted: bool = False) -> Formula:
        """`counted` is for energy, each term of which is paid for one kind of event."""
        terms = self.table(key)
        known = (*VARIABLES, *COUNTS, *AREAS) if counted else VARIABLES
        for term in terms.items:
            for name in factors(term):
                if name not in known:
                    raise UserError(
                        f"{self.path}: {terms.prefix}{term}: there is no variable {name!r}. "
                        f"{suggestion(name, known)}"
                    )
            if counted and sum(name in COUNTS for name in factors(term)) != 1:
                raise terms.refuse(term, f"a term must name one of {', '.join(COUNTS)}")
        return Formula({term: terms.number(term) for term in terms.items})

    def formulas(self, key: str, counted: bool = False) -> dict[str, Formula]:
        blocks = self.table(key)
        return {block: blocks.formula(block, counted) for block in blocks.items}
