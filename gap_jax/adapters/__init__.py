"""Trainable poolers from frozen features to a policy's condition."""
