"""From the words of shared options to the values that the API takes."""

import json
import re
from argparse import Namespace
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

import diastole
from diastole.cli.flags import SWITCHES
from diastole.cli.terminal import Status
from diastole.dsa.errors import UserError
from diastole.dsa.knobs import KNOBS
from diastole.loop.space import axis_values

if TYPE_CHECKING:
    from diastole.api.machines import Machine
    from diastole.compiler.dsl.workload import Workload


def settings(arguments: Namespace) -> dict[str, Any]:
    """Each `--set`, by knob or `dataflow`. The last one of a name counts."""
    found: dict[str, Any] = {}
    for argument in (each for listed in arguments.set for each in re.split(r",(?=[^,]*=)", listed)):
        name, equals, word = (part.strip() for part in argument.partition("="))
        try:
            if not equals or "," in word or ".." in word:
                raise UserError("Write one KNOB=VALUE after each --set, such as rows=8.")
            (found[name],) = axis_values(name, [word])
        except UserError as error:
            raise UserError(f"--set {argument}: {error}") from error
        if name == "array":
            found["rows"], found["cols"] = map(int, found.pop(name).split("x"))
    return found


def knobs(arguments: Namespace) -> dict[str, float]:
    return {name: value for name, value in settings(arguments).items() if name in KNOBS}


def hardware(
    arguments: Namespace, status: Status, base: "Machine" = None
) -> "diastole.Hardware | None":
    """The machine of `--hw`, or else `base`, with `--set` and `--system`, if they name one."""
    from diastole.api.machines import on_system

    source, changed = arguments.hw or base, knobs(arguments)
    if not (source or changed or arguments.system):
        return None
    tech, device, clock = (getattr(arguments, n, None) for n in ("tech", "device", "clock_mhz"))
    machine = diastole.load_hardware(source, **changed)
    machine, notes = on_system(machine, arguments.system, tech, device, clock, fixed=changed)
    for note in notes:
        status.log(f"note: {note}")
    return machine


def chosen(arguments: Namespace, names: Iterable[str]) -> dict[str, Any]:
    """Those of `names` that the user gave, by their own options or by `--set`."""
    own = {name: getattr(arguments, name) for name in names}
    by_set = {name: value for name, value in settings(arguments).items() if name in own}
    return by_set | {name: value for name, value in own.items() if value is not None}


def dataflow(arguments: Namespace) -> str | None:
    return chosen(arguments, ["dataflow"]).get("dataflow")


def compiler(arguments: Namespace) -> dict[str, Any]:
    """The keywords of `diastole.compile`."""
    options = diastole.Options(**chosen(arguments, (*SWITCHES, "dataflow", "resident_weights")))
    return {"effort": arguments.effort or 0, "options": options, "schedule": arguments.schedule}


def importing(arguments: Namespace) -> dict[str, Any]:
    """Those keywords of `diastole.load_workload` that the user gave."""
    shapes = {}
    for argument in arguments.shape:
        name, _, sizes = argument.rpartition("=")
        if not name or not re.fullmatch(r"\d{1,10}([xX,]\d{1,10})*", sizes):
            raise UserError(
                f"--shape {argument}: write an input's name and its sizes, such as input_ids=1x128."
            )
        shapes[name] = tuple(map(int, re.split("[xX,]", sizes)))
    given = {
        "shapes": shapes,
        "calibrate": arguments.calibrate,
        "allow_host": arguments.allow_host,
        "const": {name: _value(name, text) for name, text in _pairs("--const", arguments.const)},
        "signature": arguments.signature,
        "state": dict(_pairs("--state", arguments.state)),
        **chosen(arguments, ("weights", "activations")),
    }
    context = {} if arguments.context is None else {"context": arguments.context}
    return {name: value for name, value in given.items() if value} | context


def workload(source: str, arguments: Namespace, machine: "diastole.Hardware | None") -> "Workload":
    addresses = machine is not None and machine.runtime_addresses
    return diastole.load_workload(source, runtime_addresses=addresses, **importing(arguments))


def _pairs(option: str, words: Iterable[str]) -> Iterator[tuple[str, str]]:
    for word in words:
        left, _, right = (part.strip() for part in word.partition("="))
        if not left or not right:
            form = "OUTPUT=INPUT" if option == "--state" else "NAME=VALUE"
            raise UserError(f"{option} {word}: write it as {form}.")
        yield left, right


def _value(name: str, text: str) -> Any:
    """A number, true or false, or a list of those with or without its brackets."""
    listed = f"[{text}]" if "," in text and not text.startswith("[") else text
    try:
        return json.loads(listed.lower())
    except ValueError:
        raise UserError(
            f"--const {name}={text}: the value must be a number, true or false, or a list such "
            "as 1,2,3."
        ) from None
