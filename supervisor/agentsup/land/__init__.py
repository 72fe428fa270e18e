"""Landing: the work of several jobs goes onto one branch, tested together. It may use `engine` and `batch`.

`plan.py` decides which jobs can go in, `trials.py` runs their checks, `target.py` asks and moves the repository, and
`landing.py` sees it through, sending back to a job what only its agent can mend.
"""
