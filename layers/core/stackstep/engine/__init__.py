"""Runs plans. The table is the truth, and every entry point can be repeated or arrive late without harm."""
