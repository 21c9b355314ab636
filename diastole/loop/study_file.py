"""Studies as TOML files."""

import contextlib
import os
from collections.abc import Iterator, Mapping
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from diastole.dsa.errors import UserError, suggestion
from diastole.dsa.files import read_toml
from diastole.loop.space import axis_values
from diastole.loop.study import Limits, Study, StudyWorkload

VERSION = 1

TEMPLATE = f"""\
# A Diastole study. Run it with: diastole explore THIS_FILE --out study
# Paths are relative to this file. Options on the command line override it.
version = {VERSION}

# The memories behind the bus, by name or file. It replaces the two memory_ knobs below.
# system = "mcu-flash"

# One table for each workload.
[[workload]]
source = "ds-cnn"         # a .tflite, .onnx, .csv or .py file, or a built-in name
# name = "keywords"       # what results call it
# weight = 1              # its factor in the sums over several workloads (default: its rate, or 1)
# rate_hz = 10            # runs a second; give it to every workload or to none
# max_latency_ms = 5      # overrides the limit below
# shapes = {{ input = [1, 128] }}    # fixes a dynamic input
# calibrate = "samples.npz"        # inputs from which a float model is quantized
# weights = "int8"                 # or "int4"; how that model is quantized
# activations = "int8"             # or "int16"
# const = {{ rate = 16000 }}         # fixes an input's value
# state = {{ h_out = "h_in" }}       # feeds an output back to an input, from run to run
# context = 256                    # tokens, of a language model such as hf:ORG/NAME
# signature = "decode"             # of a TFLite model that has several
# allow_host = true                # lets the host run what the accelerator cannot

[search]
objectives = ["cycles", "area", "energy"]    # or "latency", "power", "error"
strategy = "bayes"        # or "neural", "random"
budget = 40               # designs to evaluate; raise it later and the study continues
seed = 0
# max_steps = 400         # further designs, in stepping on from the winner
# verify = 3              # points of the front to run on RTL
# effort = 0              # of the compiler, 0 to 2
# dataflow = "auto"       # or "ws", "is": the operand that stays in the array
# prune = true            # drop dead channels
# depth_first = true      # run chains of layers over bands of rows
# resident_weights = false    # keep weights on chip between runs
# front_effort = 1        # the front is compiled again at this effort
# engine = "model"        # "rtl" measures every point on Verilator
# warm_start = ["earlier-study"]

[limits]
# max_area_mm2 = 20
# max_latency_ms = 10     # for each workload
# max_power_mw = 50
# max_macs = 256          # rows x cols
# max_error = 0.05        # of each calibrated model, relative to the float one

[technology]
# name = "my-process.toml"    # a technology's name or file
# device = "ecp5-85f"         # keep to this FPGA's resources
# clock_mhz = 50              # default: the highest that each design closes

# Knobs that stay fixed.
[hardware]
memory_latency = 40
memory_bytes_per_cycle = 16

# Knobs to search. With none named, every knob that is not fixed above is searched.
[vary]
# array = ["8x8", "8x32", "16x16"]    # ties rows to cols
# scratchpad_kib = "32..512"          # doubles from one end to the other
# bus_bytes = [4, 8, 16]
# filter_mode = [false, true]
# dataflow = ["ws", "is", "auto"]
# weights = ["int8", "int4"]
"""

_TOP = {
    "version": int,
    "system": str,
    "workload": list,
    **dict.fromkeys(("search", "limits", "technology", "hardware", "vary"), dict),
}
_WORKLOAD = {
    **dict.fromkeys(("source", "name", "calibrate", "signature", "weights", "activations"), str),
    **dict.fromkeys(("weight", "rate_hz", "max_latency_ms", "context"), object),
    **dict.fromkeys(("shapes", "const", "state"), dict),
    "allow_host": bool,
}
_SEARCH = {
    **dict.fromkeys(("objectives", "warm_start"), list),
    **dict.fromkeys(("strategy", "engine", "dataflow"), str),
    **dict.fromkeys(("budget", "seed", "verify", "effort", "front_effort", "max_steps"), int),
    **dict.fromkeys(("prune", "depth_first", "resident_weights"), bool),
}
_TECHNOLOGY = {"name": str, "device": str, "clock_mhz": object}
_KINDS = {
    int: "a whole number",
    str: "text",
    list: "a list",
    dict: "a table",
    bool: "true or false",
}


def load_study(path: str | os.PathLike[str]) -> Study:
    """The study that a TOML file describes."""
    document = read_toml(path)
    folder = Path(path).parent
    with _at(str(path)):
        version = document.get("version", VERSION)
        if isinstance(version, int) and version != VERSION:
            raise UserError(
                f"version = {version!r}, but this Diastole reads version {VERSION}. "
                "Upgrade Diastole, or start from the file that `diastole init` writes."
            )
        _check_table(document, _TOP)
        if not document.get("workload"):
            raise UserError("there is no [[workload]] table. `diastole init` writes an example.")
        workloads = []
        for number, table in enumerate(document["workload"], 1):
            with _at(f"[[workload]] {number}"):
                workloads.append(_workload(table, folder))
        system = document.get("system")
        study = Study(workloads, system=system and _beside(folder, system))
        with _at("[vary]"):
            vary = {
                name: axis_values(name, values if isinstance(values, list) else [values])
                for name, values in document.get("vary", {}).items()
            }
            study = replace(study, vary=vary)
        with _at("[hardware]"):
            study = study.pin(document.get("hardware", {}))
        with _at("[limits]"):
            known = {limit.name: object for limit in fields(Limits)}
            study = replace(study, limits=Limits(**_check_table(document.get("limits", {}), known)))
        with _at("[technology]"):
            table = _check_table(document.get("technology", {}), _TECHNOLOGY)
            name = table.pop("name", None)
            study = replace(study, technology=name and _beside(folder, name), **table)
        with _at("[search]"):
            table = _check_table(document.get("search", {}), _SEARCH)
            earlier = tuple(folder / str(name) for name in table.pop("warm_start", ()))
            return replace(study, warm_start=earlier, **table)


def _workload(given: object, folder: Path) -> StudyWorkload:
    table = _check_table(given, _WORKLOAD)
    if "source" not in table:
        raise UserError('it has no source. Add source = "model.tflite", or a built-in name.')
    table["source"] = _beside(folder, table["source"])
    if "calibrate" in table:
        table["calibrate"] = folder / table["calibrate"]
    for name, fed in table.get("state", {}).items():
        if not isinstance(fed, str):
            raise UserError(f"state.{name} = {fed!r}: write the name of an input, in quotes.")
    shapes = table.pop("shapes", {})
    for name, shape in shapes.items():
        if not isinstance(shape, list) or not all(type(n) is int and n >= 0 for n in shape):
            raise UserError(f"shapes.{name} = {shape!r}: write a list of sizes, such as [1, 128].")
    return StudyWorkload(**table, shapes={name: tuple(shape) for name, shape in shapes.items()})


def _beside(folder: Path, name: str) -> str:
    """A file's or a model folder's path from the study's folder; any other name as it is."""
    is_file = Path(name).suffix[1:].isalpha() and not name.startswith("hf:")
    return str(folder / name) if is_file or (folder / name / "config.json").is_file() else name


def _check_table(table: object, kinds: Mapping[str, type]) -> dict[str, Any]:
    if not isinstance(table, dict):
        raise UserError(f"{table!r} is not a table. `diastole init` writes an example.")
    for key, value in table.items():
        if key not in kinds:
            raise UserError(f"there is no setting {key!r}. {suggestion(key, kinds)}")
        if not isinstance(value, kinds[key]):
            raise UserError(f"{key} = {value!r}: it must be {_KINDS[kinds[key]]}.")
    return dict(table)


@contextlib.contextmanager
def _at(place: str) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise UserError(f"{place}: {error}") from error
