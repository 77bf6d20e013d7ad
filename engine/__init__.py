"""Cached functions, and the parallel map that runs them. It knows no biology."""
