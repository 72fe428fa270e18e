"""Running a process so that nothing of it is lost or left behind."""
