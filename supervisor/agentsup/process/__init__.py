"""Running a process so that nothing of it is lost or left behind.

Every process runs under a `keeper`, of which `tree` is our end. It knows nothing of runs, and uses only the harnesses'
types.
"""
