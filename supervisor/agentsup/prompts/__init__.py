"""What the agent is told. It is pure, and may use `history` and `decide`."""
