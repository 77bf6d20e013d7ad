"""Cached functions, and the parallel map that runs them. Nothing here knows any biology.

`runner.py` is the way in. It names each call by a digest (`fingerprints.py`), keeps the result on
disk (`entries.py`, `cache.py`), and computes missing results on threads (`threads.py`) or on a Dask
cluster (`cluster.py`).
"""
