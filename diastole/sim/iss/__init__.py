"""The instruction-level simulator, and the meaning of each instruction."""

from diastole.sim.iss.simulator import ProgramError, run

__all__ = ["ProgramError", "run"]
