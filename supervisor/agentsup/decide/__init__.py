"""What a run does next, and why. Start at `next_step`; `table` says what follows each class of failure.

It is pure: no I/O and no clock. Whatever a choice rests on is in the run's `History` or in the `Conditions` that are
recorded with it, so `replay` asks the same question and gets the same answer. It may use `history`.
"""
