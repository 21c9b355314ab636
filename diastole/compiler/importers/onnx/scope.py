"""The values that an ONNX graph's names stand for, as far as it has been translated."""

from dataclasses import dataclass, field

from diastole.compiler.importers.floating.graph import Value
from diastole.compiler.importers.floating.ops import require
from diastole.compiler.importers.onnx.reader import text


@dataclass
class Scope:
    values: dict[str, Value] = field(default_factory=dict)
    types: dict[str, str] = field(default_factory=dict)
    """NumPy's name for each value's element type."""
    shapeless: set[Value] = field(default_factory=set)
    """Stand-ins for results on the host whose shapes cannot be known."""

    def bind(self, name: str, value: Value, dtype: str) -> None:
        require(name not in self.values, f"{text(name)!r} is defined twice")
        self.values[name], self.types[name] = value, dtype

    def __getitem__(self, name: str) -> Value:
        require(name in self.values, f"{text(name)!r} is read before anything computes it")
        return self.values[name]
