"""The one training loop: its jitted step, its checkpoints and its log."""
