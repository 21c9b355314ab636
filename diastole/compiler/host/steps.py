"""The host's steps as data, and their stored form."""

from __future__ import annotations

import base64
import importlib.util
import io
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from diastole.compiler.host.ports import Array, Declared, Port, port_of
from diastole.dsa.errors import UserError, install_command

FORMAT_VERSION = 1
_RUNTIMES = {"onnx": ("onnxruntime", "onnx"), "tflite": ("ai_edge_litert", "litert")}
"""The module that runs a kind of step, and the extra that installs it."""
_KINDS = {"view", "cast", "rebase", "quantize", "dequantize", "gather", "opaque", *_RUNTIMES}


@dataclass(frozen=True, eq=False)
class Step:
    """One piece of host work.

    kind        attributes                    payload
    view        -                             -        the same bytes under each result's type
    cast        -                             -        the same values under the result's type
    rebase      -                             -        uint8 to int8 or back, by moving 128
    quantize    scale, zero_point, [ties]     -        ties: "away" (default) or "even"
    dequantize  scale, zero_point             -        the scale may be nested lists that broadcast
    gather      [axis]                        table    the operand holds indices
    onnx        -                             model    serialized; its inputs in operand order
    tflite      operator, operands, results,  model    the file, and indices into it; each of
                [subgraph, variables,                  the constants that it lacks is an index,
                constants]                             a shape and its bytes in base 64
    opaque      reason                        -        cannot be executed

    A result is reshaped to its port. Attributes must be JSON values.
    """

    kind: str
    label: str
    """How results list the step, such as `LSTM encoder/lstm`. Empty leaves it unlisted."""
    operands: tuple[str, ...]
    results: tuple[Port, ...]
    attributes: Mapping[str, Any] = field(default_factory=dict)
    payload: Callable[[], Array] | None = None
    """Called on first use, so that timing a model builds no table. Bytes are a uint8 array."""
    macs: int = 0
    """The multiply-accumulates that the step does, those inside its subgraphs included."""

    @cached_property
    def data(self) -> Array:
        return np.empty(0, np.uint8) if self.payload is None else self.payload()

    def obstacle(self) -> str | None:
        """Why this step cannot be executed here, if it cannot."""
        if self.kind == "opaque":
            return f"{self.label}: {self.attributes.get('reason', 'it has no implementation')}"
        module, extra = _RUNTIMES.get(self.kind, ("", ""))
        if module and importlib.util.find_spec(module) is None:
            return f"{self.label}: running it needs `{install_command(extra)}`"
        return None


@dataclass(frozen=True, eq=False)
class Host:
    """The user's ports, and the steps between them and the accelerator in the model's order."""

    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    steps: tuple[Step, ...] = ()

    @property
    def ops(self) -> list[str]:
        """The work that the cycles leave out."""
        return [step.label for step in self.steps if step.label]

    @property
    def macs(self) -> int:
        """The multiply-accumulates that the cycles leave out."""
        return sum(step.macs for step in self.steps)

    def obstacles(self) -> list[str]:
        """Why values cannot be computed; empty if they can. Timing needs no values."""
        return [reason for step in self.steps if (reason := step.obstacle())]

    def to_json(self) -> dict[str, Any]:
        return {
            "version": FORMAT_VERSION,
            "inputs": [asdict(port) for port in self.inputs],
            "outputs": [asdict(port) for port in self.outputs],
            "steps": [_step_to_json(step) for step in self.steps],
        }

    @staticmethod
    def from_json(stored: Mapping[str, Any]) -> Host:
        try:
            if stored["version"] != FORMAT_VERSION:
                raise ValueError(f"version {stored['version']}, not {FORMAT_VERSION}")
            steps = tuple(_step_from_json(step) for step in stored["steps"])
            return Host(_ports(stored["inputs"]), _ports(stored["outputs"]), steps)
        except (KeyError, TypeError, ValueError, EOFError) as error:
            raise UserError(
                f"The stored host steps cannot be read ({error}). Compile the workload again."
            ) from error


def input_ports(host: Host | None, slots: Iterable[Declared]) -> tuple[Port, ...]:
    """What the user must give, in order. `slots` are the accelerator's inputs."""
    return host.inputs if host else tuple(port_of(slot) for slot in slots)


def output_ports(host: Host | None, slots: Iterable[Declared]) -> tuple[Port, ...]:
    """What the user gets, in order. `slots` are the accelerator's outputs."""
    return host.outputs if host else tuple(port_of(slot) for slot in slots)


def _ports(stored: Iterable[Mapping[str, Any]]) -> tuple[Port, ...]:
    return tuple(Port(**{**port, "shape": tuple(port["shape"])}) for port in stored)


def _step_to_json(step: Step) -> dict[str, Any]:
    file = io.BytesIO()
    np.save(file, step.data, allow_pickle=False)
    return {
        "kind": step.kind,
        "label": step.label,
        "operands": list(step.operands),
        "results": [asdict(port) for port in step.results],
        "attributes": dict(step.attributes),
        "payload": base64.b64encode(file.getvalue()).decode() if step.payload else None,
        "macs": step.macs,
    }


def _step_from_json(stored: Mapping[str, Any]) -> Step:
    if stored["kind"] not in _KINDS:
        raise ValueError(f"unknown kind of step {stored['kind']!r}")
    payload = None
    if stored["payload"] is not None:
        payload = np.load(io.BytesIO(base64.b64decode(stored["payload"])), allow_pickle=False).view
    operands, results = tuple(stored["operands"]), _ports(stored["results"])
    attributes, macs = stored["attributes"], int(stored.get("macs", 0))
    return Step(stored["kind"], stored["label"], operands, results, attributes, payload, macs)
