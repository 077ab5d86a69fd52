"""Frozen image encoders, their weights and the feature cache."""
