"""The timing model."""

from diastole.sim.timing.causes import CAUSES
from diastole.sim.timing.model import (
    MAX_SPANS,
    LayerTiming,
    Span,
    Timing,
    count_cycles,
    time_program,
)
from diastole.sim.timing.traffic import Traffic, traffic

__all__ = [
    "CAUSES",
    "MAX_SPANS",
    "LayerTiming",
    "Span",
    "Timing",
    "Traffic",
    "count_cycles",
    "time_program",
    "traffic",
]
