"""How the end of a process gets its class of failure. It may use `parsing`, and nothing else of agentsup.

A reader gathers `evidence` from what the CLI itself reported. The `rules` for the way in which the process ended are
tried on it, each with one of the `conditions`, and the strongest that fits decides. `statuses` and `wording` are the
rules that all CLIs share, since they pass on the errors of the same APIs.
"""
