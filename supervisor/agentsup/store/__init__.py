"""What is kept in the state directory: runs with their journals and recordings, cooldowns and locks.

It may use `history`, `decide` and `process`.
"""
