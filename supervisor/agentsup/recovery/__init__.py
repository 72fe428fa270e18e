"""What a run does next, and why. Pure: no I/O, no clock."""
