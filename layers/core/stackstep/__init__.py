"""Stackstep's core layer: the model, its compilers and the engine that runs it."""
