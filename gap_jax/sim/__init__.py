"""Simulators behind one interface, run in worker processes: recording, replay and the renderer."""
