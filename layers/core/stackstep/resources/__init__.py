"""The built-in types. Each declares its properties and attributes beside its operations."""
