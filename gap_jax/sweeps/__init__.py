"""Grids of runs: their plan, their jobs, their state and their statistics."""
