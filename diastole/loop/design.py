"""One point of a space: a machine, and how its workloads are quantized and compiled."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

from diastole.compiler.options import DATAFLOWS, Options
from diastole.dsa.hardware import Hardware
from diastole.dsa.knobs import KNOBS, Choice, Knob, Switch, format_knob

Value = int | float | str

PRECISIONS: Mapping[str, Choice] = {
    "weights": Choice(("int8", "int4"), "how a float model's weights are quantized"),
    "activations": Choice(("int8", "int16"), "how a float model's activations are quantized"),
}
CHOICES: Mapping[str, Choice | Switch] = {
    "dataflow": Choice(DATAFLOWS, "the operand that stays in the array"),
    "prune": Switch("the compiler drops dead channels"),
    "depth_first": Switch("the compiler runs chains of layers over bands of rows"),
    "resident_weights": Switch("weights stay on chip between runs"),
    **PRECISIONS,
}
"""The settings of a design that are not its hardware's."""
SETTINGS: Mapping[str, Knob] = {**KNOBS, **CHOICES}


@dataclass(frozen=True)
class Design:
    hardware: Hardware
    dataflow: str = "auto"
    prune: bool = True
    depth_first: bool = True
    resident_weights: bool = False
    weights: str | None = None
    """None leaves it to each workload, as with `activations`."""
    activations: str | None = None

    def choices(self) -> dict[str, Any]:
        """The settings beside the hardware's that differ from their defaults."""
        return {
            field.name: getattr(self, field.name)
            for field in fields(self)
            if field.name in CHOICES and getattr(self, field.name) != field.default
        }

    def settings(self) -> dict[str, Any]:
        """Every knob and every choice."""
        knobs = {name: getattr(self.hardware, name) for name in KNOBS}
        return {**knobs, **{name: getattr(self, name) for name in CHOICES}}

    def replace(self, **settings: Any) -> "Design":
        """A copy with other knobs or choices. Knobs left to their defaults follow along."""
        choices = {name: settings.pop(name, getattr(self, name)) for name in CHOICES}
        return Design(self.hardware.replace(**settings), **choices)

    @property
    def options(self) -> Options:
        return Options(**{k: v for k, v in self.choices().items() if k not in PRECISIONS})

    @property
    def precision(self) -> str:
        """Equal for designs that run the same quantized workloads."""
        return f"{self.weights}/{self.activations}"

    def flags(self) -> list[str]:
        """The words that make its choices on a command line."""
        words = []
        for name, value in self.choices().items():
            flag = name.replace("_", "-")
            if isinstance(value, bool):
                words.append(f"--{flag}" if value else f"--no-{flag}")
            else:
                words += [f"--{flag}", value]
        return words

    @cached_property
    def key(self) -> str:
        """Text that is equal exactly for equal designs, and that `from_key` reads."""
        named = {**self.hardware.essential_knobs(), "dataflow": self.dataflow, **self.choices()}
        return format_settings(named, ",")

    def __str__(self) -> str:
        return format_settings({**self.hardware.essential_knobs(), **self.choices()})

    @staticmethod
    def from_key(key: str) -> "Design":
        pairs = (part.split("=") for part in key.split(","))
        settings: dict[str, Any] = {name: SETTINGS[name].parse(name, word) for name, word in pairs}
        return Design(Hardware()).replace(**settings)


def format_settings(settings: Mapping[str, Value], separator: str = " ") -> str:
    """Settings as `--set` spells them."""
    return separator.join(f"{name}={format_knob(value)}" for name, value in settings.items())


def spoken(value: Value) -> str:
    """A setting's value in a sentence or a table."""
    if isinstance(value, bool):
        return "on" if value else "off"
    return str(value)
