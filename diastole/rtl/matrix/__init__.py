"""The matrix engine: feeds the array from the scratchpad and steers its sums."""

from diastole.rtl.matrix.engine import MatrixEngine

__all__ = ["MatrixEngine"]
