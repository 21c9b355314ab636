"""Cycles against Gemmini, VTA and Vela, and what each optimization is worth, as Markdown tables.

python benchmarks/cycles.py [networks] [tiny] [flash] [traffic] [gemmini] [kernels] [switches]
"""

import argparse
import itertools
import statistics
from collections.abc import Iterator, Mapping
from pathlib import Path

import peers

from diastole.compiler.dsl.workload import Workload
from diastole.compiler.options import EFFORTS, Options
from diastole.compiler.pipeline import compile_workload
from diastole.compiler.workloads.catalog import build
from diastole.dsa.hardware import PRESETS, Hardware
from diastole.dsa.system_file import apply_system

SWITCHES = {
    "No fusion": Options(fuse=False),
    "Nothing kept on chip": Options(keep_on_chip=False),
    "No depth-first": Options(depth_first=False),
    "No pruning": Options(prune=False),
    "No prefetch": Options(prefetch=False),
    "No packing": Options(pack=False),
    "`ws` only": Options(dataflow="ws"),
    "`is` only": Options(dataflow="is"),
}
FOR_FLASH = {"scratchpad_kib": 96, "banks": 12, "vector_lanes": 8}
"""Half the lanes pay for banks to load into."""
FLASH_CLOCK_MHZ = 200
"""Any will do: `mcu-flash` is given in cycles."""


def _networks() -> Iterator[tuple[Workload, int | None]]:
    """Each with its peer's cycles."""
    yield build("resnet50"), 22_559_187
    yield build("resnet18"), 7_730_000
    yield build("mobilenet-v2"), None
    yield build("bert-base-layer"), None


def networks(_: Path) -> None:
    print("| Workload | Effort 0 | Effort 2 | Gap | Utilization | Peer | Speed-up |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for workload, peer in _networks():
        fast, best = (compile_workload(workload, PRESETS["ref16"], effort=e) for e in EFFORTS[::2])
        against = f"{peer:,} | {peer / best.cycles:.2f}" if peer else "|"
        print(
            f"| `{workload.name}` | {fast.cycles:,} | {best.cycles:,} "
            f"| {fast.cycles / best.cycles - 1:.1%} | {best.utilization:.1%} | {against} |"
        )


def _against_vela(
    shared: Path, columns: Mapping[str, tuple[Hardware, Options]], *vela: Mapping[str, int]
) -> None:
    models = peers.vela_models(shared)
    cycles = {
        title: {
            m.name: compile_workload(m.workload, hardware, options=options).cycles for m in models
        }
        for title, (hardware, options) in columns.items()
    }
    parts = dict(zip(("U55-256", "U85-256"), vela, strict=True))
    every = [*cycles.values(), *vela]
    print(f"| Model | {' | '.join([*cycles, *parts])} |")
    print(f"|---|{'--:|' * len(every)}")
    for model in models:
        print(f"| `{model.name}` | {' | '.join(f'{each[model.name]:,}' for each in every)} |")
    print(f"| Total | {' | '.join(f'{sum(each.values()):,}' for each in every)} |")
    for part, theirs in parts.items():
        means = (
            statistics.geometric_mean(theirs[name] / ours[name] for name in ours)
            for ours in cycles.values()
        )
        print(f"| Speed-up over the {part} | {' | '.join(f'{mean:.2f}' for mean in means)} | | |")


def tiny(shared: Path) -> None:
    columns = {
        f"{machine}{label}": (PRESETS[machine], Options(prune=prune))
        for machine in ("edge16", "mcu16")
        for label, prune in (("", True), (", no pruning", False))
    }
    _against_vela(shared, columns, peers.VELA_CYCLES, peers.VELA_U85_CYCLES)


def flash(shared: Path) -> None:
    def on_flash(**knobs: int) -> Hardware:
        return apply_system("mcu-flash", PRESETS["edge16"].replace(**knobs), FLASH_CLOCK_MHZ)[0]

    columns = {
        "edge16": (on_flash(), Options()),
        "No pruning": (on_flash(), Options(prune=False)),
        "Sized for flash": (on_flash(**FOR_FLASH), Options()),
    }
    _against_vela(shared, columns, peers.VELA_FLASH_CYCLES, peers.VELA_U85_FLASH_CYCLES)


def traffic(_: Path) -> None:
    print("| Workload | Machine | Whole layers: cycles | Bytes | Depth-first: cycles | Bytes |")
    print("|---|---|--:|--:|--:|--:|")
    machines = {
        "ref16": PRESETS["ref16"],
        "ref16 with `filter_mode`": PRESETS["ref16"].replace(filter_mode=True),
        "edge16": PRESETS["edge16"],
    }
    workload = build("mobilenet-v2")
    for title, hardware in machines.items():
        figures = []
        for depth_first in (False, True):
            ours = compile_workload(workload, hardware, options=Options(depth_first=depth_first))
            moved = sum(layer.bytes_loaded + layer.bytes_stored for layer in ours.layers)
            figures += [f"{ours.cycles:,}", f"{moved:,}"]
        print(f"| `{workload.name}` | {title} | {' | '.join(figures)} |")


def gemmini(_: Path) -> None:
    print("| Layer | Gemmini's best | Effort 0 | Utilization | Speed-up |")
    print("|---|--:|--:|--:|--:|")
    ratios = []
    for name, workload, peer in peers.gemmini_layers():
        ours = compile_workload(workload, PRESETS["ref16"])
        ratios.append(peer / ours.cycles)
        print(
            f"| {name} | {peer:,} | {ours.cycles:,} | {ours.utilization:.1%} | {ratios[-1]:.2f} |"
        )
    print(f"\nGeometric mean {statistics.geometric_mean(ratios):.3f}, least {min(ratios):.3f}")


def kernels(_: Path) -> None:
    ref16 = PRESETS["ref16"]
    utilizations = [
        compile_workload(
            build("matmul", m=m, n=n, k=k, transpose_a=a, transpose_b=b, transpose_result=c), ref16
        ).utilization
        for m, n, k in itertools.product((256, 1040), repeat=3)
        for a, b, c in itertools.product((0, 1), repeat=3)
    ]
    print(f"Matrix products: {min(utilizations):.1%} to {max(utilizations):.1%} utilization")
    cycles = compile_workload(build("heat2d", size=64, steps=100), ref16).cycles
    print(f"5-point stencil: {cycles * ref16.vector_lanes / (100 * 64**2):.1f} cycles a vector")


def switches(shared: Path) -> None:
    print(f"| Workload | {' | '.join(SWITCHES)} |")
    print(f"|---|{'--:|' * len(SWITCHES)}")
    cases = [("resnet18", build("resnet18"), "ref16")]
    cases += [(model.name, model.workload, "edge16") for model in peers.vela_models(shared)]
    for name, workload, machine in cases:
        base, *others = (
            compile_workload(workload, PRESETS[machine], options=options).cycles
            for options in (Options(), *SWITCHES.values())
        )
        print(f"| `{name}` | {' | '.join(f'{cycles / base - 1:+.1%}' for cycles in others)} |")


def main() -> None:
    tables = {
        table.__name__: table
        for table in (networks, tiny, flash, traffic, gemmini, kernels, switches)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=list(tables))
    parser.add_argument("--shared", type=Path, default=peers.SHARED)
    arguments = parser.parse_args()
    for name in arguments.tables:
        tables[name](arguments.shared)
        print()


if __name__ == "__main__":
    main()
