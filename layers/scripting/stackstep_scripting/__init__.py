"""Runs users' scripts, in Lambda and on hosts. It needs only the standard library of Python 3.9."""
