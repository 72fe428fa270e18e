"""Many jobs: on this machine, or on Temporal. Both are thin layers over the one engine."""
