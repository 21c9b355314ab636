"""Makes the technologies that are shipped, from the public libraries and published scaling tables.

    python benchmarks/technologies.py ihp-sg13g2 sky130 asap7 22nm 16nm ecp5 xc7

The scaled ones and ASAP7's SRAMs follow from ihp-sg13g2, so name that first.
"""

import sys
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import peers

import diastole
from diastole.api.synthesis import ACTIVITY_KERNELS
from diastole.dsa.cost.formula import AREAS, Formula, factors
from diastole.dsa.cost.macros import Macro, tile
from diastole.dsa.cost.technology import Technology
from diastole.dsa.cost.technology_file import DEFAULT, SHIPPED, format_technology, read_technology

MODELS = [peers.SHARED / f"models/mlperf-tiny/{name}_int8.tflite" for name in ("kws", "ic", "sww")]
PAPER = "Stillmaker and Baas (Integration 58, 2017)"


class Node(NamedTuple):
    """A row of the tables in `PAPER`, as github.com/wromaszkan/nodeScale at a912c60 has them."""

    row: str
    volts: float
    area: float
    """Relative to 130 nm."""
    delay: tuple[float, ...]
    energy: tuple[float, ...]
    """Like the delay, a polynomial in the supply voltage."""

    def factors(self) -> tuple[float, float, float]:
        """Area, delay and energy, relative to `SOURCE`."""
        delay = np.polyval(self.delay, self.volts) / np.polyval(SOURCE.delay, SOURCE.volts)
        energy = np.polyval(self.energy, self.volts) / np.polyval(SOURCE.energy, SOURCE.volts)
        return self.area, float(delay), float(energy)


SOURCE = Node("130 nm", 1.2, 1, (-76.65, 334.9, -493.4, 275.8), (7.171, -6.709, 2.904))
NODES = {
    "22nm": Node("20 nm", 0.9, 0.033, (-160.5, 514.1, -558.6, 217.5), (0.2632, -0.14, 0.06841)),
    "16nm": Node("16 nm", 0.85, 0.03, (-114.6, 366.7, -397.4, 153.6), (0.2139, -0.1187, 0.05639)),
}
SEVEN = Node("7 nm", 0.7, 0.0092, (-61.79, 196.1, -210.3, 79.55), (0.09365, -0.03409, 0.02043))


def rounded(value: float) -> float:
    return float(f"{value:.5g}")


def times(formula: Formula, factor: float, area: float = 1) -> Formula:
    """`formula` times `factor`, where the areas that its terms name have shrunk by `area`."""
    return Formula(
        {
            term: rounded(weight * factor / area ** sum(name in AREAS for name in factors(term)))
            for term, weight in formula.coefficients.items()
        }
    )


def scaled(name: str, source: Technology) -> Technology:
    node = NODES[name]
    area, delay, energy = node.factors()

    def each(formulas: Mapping[str, Formula], *by: float) -> dict[str, Formula]:
        return {block: times(formula, *by) for block, formula in formulas.items()}

    def macro(old: Macro) -> Macro:
        return replace(
            old,
            name=f"scaled_{old.ports}p_{old.words}x{old.bits}",
            area_um2=rounded(old.area_um2 * area),
            access_ns=rounded(old.access_ns * delay),
            read_pj=rounded(old.read_pj * energy),
            write_pj=rounded(old.write_pj * energy),
        )

    return replace(
        source,
        name=name,
        basis=(
            f"{source.name}, whose logic is fitted to Yosys, scaled by the low-power {node.row} "
            f"row of {PAPER} at {node.volts} V: area by {area:.3g}, delay by {delay:.3g} and "
            f"energy by {energy:.3g}. A design's leakage is assumed to stay the same."
        ),
        caveat=f"{name} is a scaled technology, not a real library: its figures are estimates.",
        logic_um2=each(source.logic_um2, area),
        logic_ns=times(source.logic_ns, delay),
        after_sram_ns=times(source.after_sram_ns, delay),
        macros=tuple(map(macro, source.macros)),
        energy=replace(
            source.energy,
            event_pj=each(source.energy.event_pj, energy, area),
            clock_pj=each(source.energy.clock_pj, energy, area),
            leakage_mw_per_mm2=rounded(source.energy.leakage_mw_per_mm2 / area),
        ),
    )


def predictive(asap7: Technology, source: Technology) -> Technology:
    """ASAP7's macros all state one energy and one leakage, whatever their size."""
    _, _, energy = SEVEN.factors()

    def macro(old: Macro) -> Macro:
        like = tile(source.macros, old.words, old.bits, old.ports)
        read_pj, write_pj = rounded(like.read_pj * energy), rounded(like.write_pj * energy)
        leakage_uw = rounded(old.area_um2 * asap7.energy.leakage_mw_per_mm2 / 1e3)
        return replace(old, read_pj=read_pj, write_pj=write_pj, leakage_uw=leakage_uw)

    return replace(
        asap7,
        basis=(
            f"{asap7.basis} Their energies are those of {source.name}'s, times {energy:.3g} by the "
            f"low-power 7 nm row of {PAPER}, and they are assumed to leak as logic of their area."
        ),
        caveat=(
            "asap7 is a predictive technology that no foundry makes, and its SRAMs' delay is a "
            "placeholder: its figures are estimates."
        ),
        macros=tuple(map(macro, asap7.macros)),
    )


def make(name: str) -> Technology:
    path, source = SHIPPED / f"{name}.toml", read_technology(SHIPPED / f"{DEFAULT}.toml")
    if name in NODES:
        return scaled(name, source)
    if name in ("ecp5", "xc7"):
        return diastole.calibrate(path, device={"ecp5": "ecp5-85f", "xc7": "xc7a100t"}[name])[0]
    cells = peers.SHARED / "pdk" / name
    fitted, _ = diastole.calibrate(
        path,
        liberty=cells,
        sram=cells / "sram",
        name=name,
        activity=[*MODELS, *ACTIVITY_KERNELS],
        log=print,
    )
    return predictive(fitted, source) if name == "asap7" else fitted


if __name__ == "__main__":
    for wanted in sys.argv[1:]:
        (SHIPPED / f"{wanted}.toml").write_text(format_technology(make(wanted)))
