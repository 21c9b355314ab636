"""The timing model."""

from diastole.sim.timing.causes import CAUSES
from diastole.sim.timing.model import MAX_SPANS, LayerTiming, Span, Timing, time_program

__all__ = ["CAUSES", "MAX_SPANS", "LayerTiming", "Span", "Timing", "time_program"]
