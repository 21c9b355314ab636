"""The instruction-level simulator, and the meaning of each instruction."""

from diastole.dsa.legality import ProgramError
from diastole.sim.iss.simulator import Session, run

__all__ = ["ProgramError", "Session", "run"]
