"""Models that compute in floating point, translated to the real-valued graph."""
