"""Standing in for a CLI: the user's own command line goes in, and the output that it would have had comes out.

It may use `engine`.
"""
