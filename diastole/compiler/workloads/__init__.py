"""The built-in workloads, written in the DSL and nothing else."""
