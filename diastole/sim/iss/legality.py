"""The former place of `diastole.dsa.legality`."""

from diastole.dsa.legality import ProgramError, check_program, locate, places

__all__ = ["ProgramError", "check_program", "locate", "places"]
