"""Cloudify blueprints."""
