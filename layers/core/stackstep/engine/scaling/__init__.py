"""Scaling with nobody at hand: calls to policies, alarms, and the scale workflows that they start."""
