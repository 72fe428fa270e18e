"""What carries a run's steps out. `loop.supervise` is the one way in.

`attempt/` has one launch of a CLI, and `work/` all that is done to its files. It may use `history`, `decide`,
`prompts`, `process`, `store` and `workspace`.
"""
