"""Many jobs, on this machine (`local`) or on Temporal. It may use `engine` and the public API.

Both ask `plan` what to do with each job of the file, and both run it through the one engine.
"""
