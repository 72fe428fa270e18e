"""What carries a run's steps out. `loop.supervise` is the one way in.

`attempt/` has one launch of a CLI, and `work/` all that is done to its files. It may use every folder up to
`workspace`.
"""
