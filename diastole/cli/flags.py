"""Options that several commands share. None means that the user said nothing."""

from argparse import ArgumentParser, BooleanOptionalAction
from collections.abc import Callable, Iterable

from diastole.dsa.knobs import KNOBS

ENGINES = ("model", "rtl")
EFFORTS = (0, 1, 2)
SWITCHES = {
    "fuse": "do not fuse elementwise steps and pooling into their producer",
    "keep_on_chip": "send every activation through external memory",
    "prefetch": "do not load the next layer's weights early",
    "pack": "do not pack thin layers into the array's rows and the lanes",
    "prune": "keep channels that only zero weights read",
    "depth_first": "do not run consecutive layers over bands of rows",
}
"""The compiler's `Options` that `--no-NAME` turns off."""
STUDY_SWITCHES = ("prune", "depth_first")


def out_folder(parser: ArgumentParser, meaning: str, *, required: bool = True) -> None:
    parser.add_argument("--out", required=required, metavar="DIR", help=meaning)


def hardware(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("hardware").add_argument
    add("--hw", metavar="FILE", help="a TOML file, or ref16, mcu16 or edge16 (default: ref16)")
    add(
        "--set",
        action="append",
        default=[],
        metavar="KNOB=VALUE",
        help=f"one of {', '.join(KNOBS)}; also array=ROWSxCOLS and dataflow=ws|is|auto",
    )
    add(
        "--system",
        metavar="SYSTEM",
        help="the memories behind the bus: a TOML file, or a name such as mcu-flash",
    )


def effort(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("compiler").add_argument
    add("--effort", type=int, choices=EFFORTS, help="how far to search for schedules (default: 0)")
    add("--dataflow", choices=("auto", "ws", "is"), help="the stationary operand (default: auto)")
    add(
        "--resident-weights",
        action=BooleanOptionalAction,
        help="keep as many weights as fit on chip between runs",
    )
    _switches(add, STUDY_SWITCHES)


def _switches(add: Callable[..., object], names: Iterable[str]) -> None:
    for name in names:
        flag = f"--no-{name.replace('_', '-')}"
        add(flag, dest=name, action="store_false", default=None, help=SWITCHES[name])


def compiler(parser: ArgumentParser) -> None:
    effort(parser)
    add = parser.add_argument_group("more of the compiler").add_argument
    _switches(add, (name for name in SWITCHES if name not in STUDY_SWITCHES))
    add("--schedule", metavar="FILE", help="use these schedules, as from `compile --emit schedule`")


def importing(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("models").add_argument
    add(
        "--shape",
        action="append",
        default=[],
        metavar="NAME=1x128",
        help="fix the shape of a dynamic input",
    )
    add(
        "--calibrate",
        metavar="SAMPLES.npz",
        help="quantize a float model on these inputs, or a language model on a text file",
    )
    add("--allow-host", action="store_true", help="leave unsupported operators to the host")
    add("--const", action="append", default=[], metavar="NAME=VALUE", help="fix an input's value")
    add("--signature", metavar="NAME", help="choose one of a TFLite model's signatures")
    add(
        "--state",
        action="append",
        default=[],
        metavar="OUTPUT=INPUT",
        help="feed an output back to an input; * stands for the same text in both",
    )
    _precision(add)


def _precision(add: Callable[..., object]) -> None:
    add("--weights", choices=("int8", "int4"), help="of a float model (default: int8)")
    add(
        "--activations",
        choices=("int8", "int16"),
        help="of a float model (default: int8, and int16 for a language model)",
    )
    add("--context", type=int, metavar="N", help="a language model's tokens in all (default: 256)")


def completion(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="hf:ORG/NAME, or a folder with config.json")
    add("--prompt", required=True, metavar="TEXT", help="the text to go on from")
    add("--tokens", type=int, default=32, metavar="N", help="the most to write (default: 32)")
    add("--engine", choices=ENGINES, help="rtl checks values and cycles (default: model)")
    add = parser.add_argument_group("models").add_argument
    add("--calibrate", metavar="TEXT_FILE", help="quantize on this (default: a page of English)")
    _precision(add)


def costs(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("costs").add_argument
    add("--tech", metavar="TECH", help="a technology's name or file (default: ihp-sg13g2)")
    add("--device", metavar="NAME", help="keep to an FPGA's resources, such as ecp5-85f")
    add("--clock-mhz", type=float, metavar="MHZ", help="default: the highest that closes")


def target(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--liberty",
        action="append",
        metavar="FILE",
        help="the standard cells: Liberty files, plain or gzipped, or a folder of them",
    )
    add("--sram", metavar="DIR", help="a folder of the Liberty files of SRAM macros")
    add("--device", metavar="NAME", help="an FPGA instead, such as ecp5-85f or xc7a100t")


def study(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("question").add_argument
    add(
        "--vary",
        action="append",
        metavar="KNOB=A,B,C",
        help="only the knobs named vary; 32..256 doubles; array=8x32,16x16 ties rows to cols",
    )
    add(
        "--objectives",
        metavar="LIST",
        help="of cycles, area, energy, latency, power and error (default: cycles,area,energy)",
    )
    add("--max-area", type=float, metavar="MM2", help="the limit on area")
    add("--max-latency", type=float, metavar="MS", help="the limit on each workload's latency")
    add("--max-power", type=float, metavar="MW", help="the limit on power")
    add("--max-macs", type=int, metavar="N", help="the limit on rows x cols")
    add("--max-error", type=float, metavar="E", help="the limit on a calibrated model's error")
    add("--rate", type=float, metavar="HZ", help="how often each workload runs, for the power")

    add = parser.add_argument_group("evaluation").add_argument
    add("--engine", choices=ENGINES, help="rtl measures every point on Verilator (default: model)")
    add("--verify", type=int, metavar="N", help="points of the front to run on RTL (default: 3)")
    add("--front-effort", type=int, choices=EFFORTS, help="the effort to recompile the front at")
    add("--seed", type=int, metavar="N", help="of the search (default: 0)")
    add("--jobs", type=int, metavar="N", help="local processes (default: one for each core)")
    add("--scheduler", metavar="ADDRESS", help="evaluate on this Dask scheduler's workers")
