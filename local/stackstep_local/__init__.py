"""Runs the real template and state machines on moto, on loopback, kept on disk."""
