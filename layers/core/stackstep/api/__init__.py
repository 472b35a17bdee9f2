"""Routes and their shapes."""
