"""What is kept on disk: runs, cooldowns and locks."""
