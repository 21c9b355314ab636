"""Operators with TFLite's arithmetic, written in the DSL and nothing else."""
