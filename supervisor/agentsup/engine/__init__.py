"""What carries a run's steps out. `loop.supervise` is the one way in."""
