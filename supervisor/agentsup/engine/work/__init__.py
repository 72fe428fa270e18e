"""What a run does with the agent's work: the worktree and its setup, snapshots, checks, the rollback and the commit."""
