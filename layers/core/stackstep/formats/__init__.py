"""Compilers from template text to the model. Nothing here touches AWS or the disk."""
