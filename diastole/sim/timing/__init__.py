"""The timing model."""

from diastole.sim.timing.causes import CAUSES
from diastole.sim.timing.model import MAX_SPANS, LayerTiming, Span, Timing, time_program
from diastole.sim.timing.traffic import Traffic, traffic

__all__ = [
    "CAUSES",
    "MAX_SPANS",
    "LayerTiming",
    "Span",
    "Timing",
    "Traffic",
    "time_program",
    "traffic",
]
