"""Evaluating expressions against a live stack."""
