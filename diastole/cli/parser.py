"""The commands and their arguments. This imports nothing heavy, so `--help` is instant."""

import argparse
import itertools
import os
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NoReturn

from diastole import __version__
from diastole.cli import flags
from diastole.dsa.errors import UserError, suggestion
from diastole.dsa.knobs import KNOBS

WORKLOAD = (
    "a .tflite, .onnx, .pt2, .csv, .mlir or .py file, a name from `diastole workloads`, or a "
    "language model as hf:ORG/NAME or a folder"
)
WAVES_FILE = "waves.fst"
REPEATABLE = ("--set", "--vary", "--shape", "--input", "--const", "--state", "--liberty")
_SUFFIXES = {"--input": (".npy",), "--liberty": (".lib", ".lib.gz")}
_NAMING = ("--const", "--state")


class UnnamedWaves(str):
    """The file of a bare --waves. The user did not name it, so it may replace only a trace."""


class Parser(argparse.ArgumentParser):
    """Reports a mistake as one message, like every other."""

    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}. See `{self.prog} --help`.")


@dataclass(frozen=True)
class Command:
    module: str
    """The module of this package whose function of the command's name carries it out."""
    summary: str
    examples: tuple[str, ...]
    groups: tuple[Callable[[argparse.ArgumentParser], None], ...] = ()


def _explore(parser: argparse.ArgumentParser) -> None:
    _study(parser)
    group = parser.add_argument_group("search")
    group.add_argument("--soc", metavar="BOARD", help="leave room for the SoC on ulx3s or ecpix5")
    group.add_argument("--budget", type=int, metavar="N", help="designs to evaluate (default: 100)")
    group.add_argument(
        "--max-steps",
        type=int,
        metavar="N",
        help="designs to try beyond the budget, in steps from the winner "
        "(default: 10 x budget, at most 400)",
    )
    group.add_argument("--strategy", choices=("bayes", "neural", "random"), help="default: bayes")
    group.add_argument(
        "--warm-start", action="append", metavar="DIR", help="learn from an earlier study"
    )


def _study(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "workloads", nargs="+", metavar="WORKLOAD", help=f"{WORKLOAD}; or one STUDY.toml"
    )
    meaning = "the study's folder; running again resumes it (default: named after the workloads)"
    flags.out_folder(parser, meaning, required=False)
    flags.study(parser)


def _simulate(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("workload", metavar="WORKLOAD", help=f"{WORKLOAD}; or a folder from `compile`")
    add(
        "--input",
        action="append",
        metavar="FILE",
        help="a .npy for each input in order, or one .npz by name (default: seeded random)",
    )
    add("--output", metavar="FILE", help="write the output as .npy, or several as .npz")
    add(
        "--runs",
        type=int,
        metavar="N",
        help="runs that carry state; inputs and outputs gain a first dimension of N",
    )
    add("--seed", type=int, default=0, metavar="N", help="of the random inputs (default: 0)")
    add(
        "--engine",
        choices=(*flags.ENGINES, "soc"),
        help="rtl checks values and cycles; soc runs through RISC-V firmware (default: model)",
    )
    add("--stalls", type=int, metavar="SEED", help="run on RTL with a memory that stalls at random")
    add(
        "--waves",
        nargs="?",
        const=UnnamedWaves(WAVES_FILE),
        metavar="FILE",
        help=f"run on RTL and write an FST trace (default: {WAVES_FILE})",
    )
    add("--saif", metavar="FILE", help="run on RTL and write each signal's activity")
    add(
        "--advise",
        action=argparse.BooleanOptionalAction,
        help="compile each knob one step up and one down (default: with --report)",
    )
    add("--report", metavar="FILE", help="write an HTML page")
    add("--trace", metavar="FILE", help="write a JSON trace that Perfetto opens")


def _compile(parser: argparse.ArgumentParser) -> None:
    _inspect(parser)
    meaning = "the folder to write, which `simulate` takes; --emit alone only prints"
    flags.out_folder(parser, meaning, required=False)
    parser.add_argument(
        "--emit",
        choices=("dsl", "graph", "nest", "schedule", "asm"),
        help="print one level of the compiler, and write it into the folder",
    )


def _inspect(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("workload", metavar="WORKLOAD", help=WORKLOAD)


def _generate(parser: argparse.ArgumentParser) -> None:
    flags.out_folder(parser, "the folder to write")
    parser.add_argument(
        "--prefix",
        default="diastole",
        metavar="NAME",
        help="starts every module's and C name (default: diastole)",
    )


def _export(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("workloads", nargs="+", metavar="WORKLOAD", help=WORKLOAD)
    _generate(parser)
    parser.add_argument(
        "--seed", type=int, default=0, metavar="N", help="of the testbench's inputs (default: 0)"
    )
    parser.add_argument("--soc", metavar="BOARD", help="add a RISC-V SoC for ulx3s or ecpix5")


def _synth(parser: argparse.ArgumentParser) -> None:
    flags.target(parser)
    parser.add_argument("--no-route", action="store_true", help="skip an ECP5's place and route")
    parser.add_argument("--tech", metavar="TECH", help="the technology to compare with")
    parser.add_argument(
        "--activity", metavar="WORKLOAD", help="run this on the netlist, and price its toggles"
    )


def _calibrate(parser: argparse.ArgumentParser) -> None:
    flags.target(parser)
    parser.add_argument(
        "--activity",
        nargs="+",
        metavar="WORKLOAD",
        help="fit the energy to pieces of these (default: three built-in networks)",
    )
    parser.add_argument("--name", help="what results call the technology")
    parser.add_argument("--out", metavar="FILE", help="the file to write (default: NAME.toml)")


def _report(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="DIR", help="the folder of a study, finished or running")


def _init(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "file", nargs="?", default="study.toml", metavar="FILE", help="default: study.toml"
    )


def _doctor(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--install", action="store_true", help="install Verilator if it is missing")


_STUDY = (flags.hardware, flags.effort, flags.importing, flags.costs)
_PROGRAM = (flags.hardware, flags.compiler, flags.importing, flags.costs)
COMMANDS = {
    "explore": Command(
        "studies",
        "search for the Pareto front, and prove it on RTL",
        (
            "ds-cnn --budget 40 --out study",
            "kws.tflite vww.tflite --max-area 20 --max-latency 5 --out study",
            "study.toml --out study",
        ),
        (_explore, *_STUDY),
    ),
    "sweep": Command(
        "studies",
        "evaluate every legal combination of some knobs",
        ("resnet8 --vary array=8x32,16x16 --vary scratchpad_kib=64..512 --verify 0 --out sweep",),
        (_study, *_STUDY),
    ),
    "simulate": Command(
        "runs",
        "run a workload on one machine",
        (
            "kws.tflite --engine rtl --input x.npy --output y.npy",
            "resnet18 --set array=32x32 --report resnet18.html",
            "heat2d:size=64,steps=10 --hw mcu16 --json",
        ),
        (_simulate, *_PROGRAM),
    ),
    "complete": Command(
        "completion",
        "generate a language model's text on one machine",
        ("hf:distilbert/distilgpt2 --prompt 'Once upon a time' --set runtime_addresses=true",),
        (flags.completion, flags.hardware, flags.effort, flags.costs),
    ),
    "compile": Command(
        "runs",
        "write the program for a workload",
        (
            "kws.tflite --out kws",
            "kws.tflite --emit schedule",
            "kws.tflite --out kws --schedule edited.txt",
        ),
        (_compile, *_PROGRAM),
    ),
    "inspect": Command(
        "runs",
        "list a workload's layers and MACs, without compiling",
        ("kws.tflite", "bert.onnx --shape input_ids=1x128"),
        (_inspect, flags.importing, flags.hardware),
    ),
    "workloads": Command("runs", "list the built-in workloads", ("",)),
    "generate": Command(
        "handoff",
        "write a machine's Verilog",
        ("--hw study/recommended.toml --out rtl",),
        (_generate, flags.hardware),
    ),
    "export": Command(
        "handoff",
        "write Verilog, programs, a C driver and a testbench",
        ("kws.tflite vww.tflite --hw study/recommended.toml --out chip",),
        (_export, *_PROGRAM),
    ),
    "synth": Command(
        "handoff",
        "synthesize a machine for a cell library or an FPGA",
        ("--liberty cells.lib", "--set array=8x8 --set vector_lanes=4 --device ecp5-85f"),
        (_synth, flags.hardware, flags.importing),
    ),
    "calibrate": Command(
        "handoff",
        "fit a technology file to your process or FPGA",
        ("--liberty cells.lib --sram srams --name mine --out mine.toml",),
        (_calibrate,),
    ),
    "report": Command("studies", "rewrite a study's report.html", ("study",), (_report,)),
    "init": Command("studies", "write a commented study file", ("", "chip.toml"), (_init,)),
    "doctor": Command(
        "handoff", "show which tools and extras were found", ("", "--install"), (_doctor,)
    ),
}


def parse(argv: Sequence[str]) -> argparse.Namespace:
    """The arguments of one command, with its `command` and `module`. Help exits at once."""
    if argv and argv[0] == "help":
        argv = [*argv[1:2], "--help"]
    if not argv or argv[0].startswith("-"):
        overview = _overview()
        overview.parse_known_args(argv)
        raise UserError(f"Name a command first.\n\n{overview.format_help()}")
    name, *rest = argv
    if name not in COMMANDS:
        raise UserError(f"There is no command {name!r}. {suggestion(name, COMMANDS)}")
    parser = command_parser(name)
    for before, word in itertools.pairwise(argv):
        # Most likely an unset shell variable, which must not select a default.
        if not word or (word.startswith("--") and word.partition("=")[1:] == ("=", "")):
            parser.error(f"the argument after {word or before} is empty")
    arguments, unknown = parser.parse_known_intermixed_args(_with_waves_settled(_spelt_out(rest)))
    if unknown and unknown[0].startswith("-"):
        raise _unknown_option(name, unknown[0].partition("=")[0])
    if unknown:
        parser.error(f"{unknown[0]!r} is one argument too many")
    return arguments


def command_parser(name: str) -> Parser:
    command = COMMANDS[name]
    parser = Parser(
        prog=f"diastole {name}",
        description=f"{command.summary[0].upper()}{command.summary[1:]}.",
        epilog=_examples(f"{name} {example}" for example in command.examples),
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    for add in command.groups:
        add(parser)
    parser.add_argument("--json", action="store_true", help="print one JSON object on stdout")
    parser.set_defaults(command=name, module=command.module)
    required = [
        f"{' '.join(action.option_strings)} {action.metavar}{'...' * (action.nargs == '+')}".strip()
        if action.nargs != "?"
        else f"[{action.metavar}]"
        for action in parser._actions
        if action.required or not action.option_strings
    ]
    parser.usage = " ".join([parser.prog, *required, "[options]"])
    return parser


def option_names(parser: argparse.ArgumentParser) -> list[str]:
    return [name for action in parser._actions for name in action.option_strings if name != "-h"]


def _unknown_option(command: str, option: str) -> UserError:
    knob = option.lstrip("-").replace("-", "_")
    own = option_names(command_parser(command))
    takers = [name for name in COMMANDS if option in option_names(command_parser(name))]
    if knob in (*KNOBS, "array") and "--set" in own:
        way_out = f"Write --set {knob}=VALUE."
    elif takers:
        way_out = f"It is an option of {', '.join(takers)}."
    else:
        way_out = suggestion(option, own)
    return UserError(f"{command} has no option {option}. {way_out}")


def _spelt_out(words: list[str]) -> list[str]:
    """`--set a=1 b=2` as `--set a=1 --set b=2`, wherever the last word cannot be a workload."""
    spelt: list[str] = []
    for word in words:
        option = spelt[-2] if len(spelt) > 1 else ""
        if option in _SUFFIXES:
            continues = word.lower().endswith(_SUFFIXES[option])
        else:
            continues = bool(
                re.match(r"[\w.*/:]+=" if option in _NAMING else r"\w+=", word)
            ) and not os.path.exists(word)
        spelt += [option, word] if option in REPEATABLE and continues else [word]
    return spelt


def _with_waves_settled(words: list[str]) -> list[str]:
    """The file of --waves may be left out, so the word after it may be the workload."""
    if "--waves" in words:
        try:
            command_parser("simulate").parse_known_intermixed_args(words)
        except UserError:
            return [*(word for word in words if word != "--waves"), "--waves"]
    return words


def _overview() -> Parser:
    listed = "\n".join(f"  {name:<11}{command.summary}" for name, command in COMMANDS.items())
    parser = Parser(
        prog="diastole",
        usage="diastole COMMAND [options]",
        description="Find the accelerator to build for your workloads, and prove it on RTL."
        f"\n\ncommands:\n{listed}",
        epilog=_examples(
            [
                "explore ds-cnn --budget 40 --out study",
                "simulate ds-cnn --hw study/recommended.toml --engine rtl",
                "export ds-cnn --hw study/recommended.toml --out chip",
                "explore --help",
            ]
        ),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"diastole {__version__}")
    return parser


def _examples(lines: Iterable[str]) -> str:
    return "\n".join(["examples:", *(f"  diastole {line}".rstrip() for line in lines)])
