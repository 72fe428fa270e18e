"""A run's records, and what they add up to: its attempts, calls, usage and files.

It is pure: no I/O and no clock. The loop, `resume`, `show` and `replay` each feed a `History` the same records and the
same output, and so they all know the same. It may use the public data and the harnesses.
"""
