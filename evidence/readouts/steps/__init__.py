"""The computations behind the read-outs, as functions whose results the runner caches.

Each takes and gives plain values, such as arrays and frozen dataclasses, so that its arguments can
be digested into a cache key and sent to another process. The package above plans the calls.
"""
