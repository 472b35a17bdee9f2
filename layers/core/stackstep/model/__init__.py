"""Stacks, plans and records as plain data. Nothing here touches AWS."""
