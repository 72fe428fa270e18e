"""What to do after a failure. Pure: no I/O, no clock."""
