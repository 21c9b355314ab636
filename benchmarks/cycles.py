"""Cycles against Gemmini, VTA and Vela, and what each optimization is worth, as Markdown tables.

python benchmarks/cycles.py [networks] [gemmini] [kernels] [switches]
"""

import argparse
import itertools
import statistics
from collections.abc import Iterator
from pathlib import Path

import peers

from diastole.compiler.dsl.workload import Workload
from diastole.compiler.options import EFFORTS, Options
from diastole.compiler.pipeline import compile_workload
from diastole.compiler.workloads.catalog import build
from diastole.dsa.hardware import PRESETS

SWITCHES = {
    "No fusion": Options(fuse=False),
    "Nothing kept on chip": Options(keep_on_chip=False),
    "No prefetch": Options(prefetch=False),
    "No packing": Options(pack=False),
    "`ws` only": Options(dataflow="ws"),
    "`is` only": Options(dataflow="is"),
}


def _networks(shared: Path) -> Iterator[tuple[str, Workload, str, int | None]]:
    """Each with its machine and its peer's cycles."""
    yield "resnet50", build("resnet50"), "ref16", 22_559_187
    yield "resnet18", build("resnet18"), "ref16", 7_730_000
    yield "mobilenet-v2", build("mobilenet-v2"), "ref16", None
    yield "bert-base-layer", build("bert-base-layer"), "ref16", None
    for name, workload, cycles in peers.vela_models(shared):
        yield name, workload, "mcu16", cycles


def networks(shared: Path) -> None:
    print("| Workload | Machine | Effort 0 | Effort 2 | Gap | Utilization | Peer | Speed-up |")
    print("|---|---|--:|--:|--:|--:|--:|--:|")
    over_vela = []
    for name, workload, machine, peer in _networks(shared):
        fast, best = (compile_workload(workload, PRESETS[machine], effort=e) for e in EFFORTS[::2])
        against = f"{peer:,} | {peer / best.cycles:.2f}" if peer else "|"
        print(
            f"| `{name}` | {machine} | {fast.cycles:,} | {best.cycles:,} "
            f"| {fast.cycles / best.cycles - 1:.1%} | {best.utilization:.1%} | {against} |"
        )
        if name in peers.VELA_CYCLES:
            over_vela.append([peers.VELA_CYCLES[name] / one.cycles for one in (fast, best)])
    means = [statistics.geometric_mean(ratios) for ratios in zip(*over_vela, strict=True)]
    print("\nGeometric mean over Vela: {:.2f} at effort 0, {:.2f} at effort 2".format(*means))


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
    for name, workload, machine, _ in _networks(shared):
        base, *others = (
            compile_workload(workload, PRESETS[machine], options=options).cycles
            for options in (Options(), *SWITCHES.values())
        )
        print(f"| `{name}` | {' | '.join(f'{cycles / base - 1:+.1%}' for cycles in others)} |")


def main() -> None:
    tables = {table.__name__: table for table in (networks, gemmini, kernels, switches)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=list(tables))
    parser.add_argument("--shared", type=Path, default=peers.SHARED)
    arguments = parser.parse_args()
    for name in arguments.tables:
        tables[name](arguments.shared)
        print()


if __name__ == "__main__":
    main()
