"""The instruction-level simulator, and the meaning of each instruction."""

from diastole.sim.iss.simulator import run

__all__ = ["run"]
