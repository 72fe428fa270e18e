"""Benchmarks of crash recovery and of overhead."""
