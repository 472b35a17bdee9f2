"""OpenStack Heat templates."""
