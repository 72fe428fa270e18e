"""Saved output without a process: finding it, judging it again, and exporting it. It may use `store`."""
