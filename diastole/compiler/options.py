"""What a user may switch in the compiler. No setting changes a result."""

from dataclasses import dataclass

from diastole.dsa.errors import UserError, suggestion

DATAFLOWS = ("auto", "ws", "is")
EFFORTS = (0, 1, 2)


@dataclass(frozen=True)
class Options:
    dataflow: str = "auto"
    """The stationary operand: the weights (ws), the input (is), or the better one per layer."""
    fuse: bool = True
    """Compute elementwise steps and pooling inside the stage that feeds them."""
    keep_on_chip: bool = True
    """Leave tensors in the scratchpad between stages where they fit."""
    prefetch: bool = True
    """Load a stage's constants while the stage before it still runs."""
    pack: bool = True
    """Fill the rows, columns and lanes of thin layers from neighbouring axes."""
    prune: bool = True
    """Drop channels that only zero weights read, and fold all-zero filters into constants."""
    depth_first: bool = True
    """Run consecutive layers over bands of rows where that pays, so that less leaves the chip."""
    resident_weights: bool = False
    """Load as many constants as fit once, in the set-up program, and keep them between runs."""
    resident_state: bool = True
    """Keep state on chip between runs where that pays, instead of in the workspace."""

    def __post_init__(self) -> None:
        if self.dataflow not in DATAFLOWS:
            raise UserError(
                f"There is no dataflow {self.dataflow!r}. "
                f"{suggestion(str(self.dataflow), DATAFLOWS)}"
            )
