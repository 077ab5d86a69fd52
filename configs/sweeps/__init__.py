"""Sweep files: `gap-jax sweep --file=NAME`. Each has `get_grids`, whose grids are joined."""
