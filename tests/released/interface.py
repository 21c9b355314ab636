"""What the installed Diastole offers to scripts, as a sorted list of lines."""

import contextlib
import csv
import inspect
import io
import json

import diastole
from diastole import dsl
from diastole.cli import main
from diastole.cli.parser import COMMANDS, command_parser

WORKLOAD = "matmul:m=16,n=16,k=16"
MACHINE = ["--set", "array=2x2,scratchpad_kib=4,accumulator_kib=1,bus_bytes=4"]
ATTRIBUTES = {
    "Compiled": "cycles macs utilization layers program emit hardware",
    "Hardware": "replace knobs identity window_bytes",
    "Result": "points front recommendation reason failures to_json check",
    "Simulation": "cycles model_cycles rtl_cycles macs utilization latency_ms clock_mhz power_mw "
    "area energy resources layers host_ops outputs advise write_report write_trace to_json",
}


def calls():
    things = {f"diastole.{name}": getattr(diastole, name) for name in diastole.__all__}
    things |= {f"dsl.{name}": getattr(dsl, name) for name in dsl.__all__}
    for name, thing in things.items():
        yield f"call {name}"
        if documented := ATTRIBUTES.get(name.removeprefix("diastole.")):
            members = {*dir(thing), *getattr(thing, "__dataclass_fields__", ())}
            yield from (f"call {name}.{each}" for each in documented.split() if each in members)
        elif callable(thing) and not name.endswith(("Error", "Warning")):
            for place, each in enumerate(inspect.signature(thing).parameters.values()):
                yield f"call {name}({each.name})"
                if each.kind is each.POSITIONAL_OR_KEYWORD:
                    yield f"call {name}({each.name}) at {place}"
                if each.default is not each.empty:
                    yield f"call {name}({each.name}) is optional"


def flags():
    for command in COMMANDS:
        for action in command_parser(command)._actions:
            for flag in action.option_strings:
                yield f"flag {command} {flag}"
                yield from (f"flag {command} {flag} {choice}" for choice in action.choices or ())


def keys(value, path):
    if isinstance(value, dict):
        for key, item in value.items():
            yield f"{path}.{key}"
            yield from keys(item, f"{path}.{key}")
    elif isinstance(value, list):
        for item in value:
            yield from keys(item, f"{path}[]")


def results(folder):
    study = ["--vary", "queue_depth=2,4", "--verify", "0", "--jobs", "1", *MACHINE]
    for command, *rest in (
        ["simulate", WORKLOAD, *MACHINE],
        ["inspect", WORKLOAD],
        ["compile", WORKLOAD, *MACHINE, "--emit", "schedule", "--out", folder / "compiled"],
        ["workloads"],
        ["sweep", WORKLOAD, *study, "--out", folder / "sweep"],
        ["explore", WORKLOAD, *study, "--budget", "2", "--out", folder / "explore"],
        ["report", folder / "sweep"],
        ["init", folder / "study.toml"],
    ):
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            assert main([command, *map(str, rest), "--json"]) == 0
        yield from keys(json.loads(printed.getvalue()), f"json {command}")
    yield from keys(json.loads((folder / "sweep/result.json").read_text()), "json result.json")
    for name in ("points.csv", "front.csv", "layers.csv"):
        heading = next(csv.reader((folder / "sweep" / name).read_text().splitlines()))
        yield from (f"column {name} {column}" for column in heading)


def describe(folder):
    """`folder` takes what the commands write."""
    return sorted({*calls(), *flags(), *results(folder)})
