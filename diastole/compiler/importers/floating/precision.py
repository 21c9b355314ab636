"""How many bits a float model's weights and activations get."""

from dataclasses import dataclass

from diastole.dsa.errors import UserError

WEIGHT_TYPES = ("int8", "int4")
ACTIVATION_TYPES = ("int8", "int16")


@dataclass(frozen=True)
class Precision:
    """What a model has quantized itself stays as it is."""

    weights: str = "int8"
    activations: str = "int8"

    def __post_init__(self) -> None:
        for what, given, choices in (
            ("Weights", self.weights, WEIGHT_TYPES),
            ("Activations", self.activations, ACTIVATION_TYPES),
        ):
            if given not in choices:
                raise UserError(f"{what} are {' or '.join(choices)}, not {given!r}.")

    def __str__(self) -> str:
        if self.weights == self.activations:
            return self.weights
        return f"{self.weights} weights with {self.activations} activations"
