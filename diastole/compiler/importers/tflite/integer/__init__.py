"""Models that compute in integers, translated to the DSL bit for bit."""
