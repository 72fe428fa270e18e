"""The directory that an agent works in: snapshots of it, what changed in it, and a worktree for each job."""
