"""Choosing for each stage its engine and the axes that lie along lanes and array rows.

Candidates come from the index structure. Each is priced in rough cycles, with the copies that it
needs, and the cheapest is built. One lane with no copy is always possible.
"""

from diastole.compiler.graph.layout.planner import Layouts

__all__ = ["Layouts"]
