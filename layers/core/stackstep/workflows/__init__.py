"""Workflows: pure functions from a stack, its states and parameters to a plan."""
