"""Letting a whole stack go: when that is refused, what it leaves in AWS, and taking our tags off that."""
