"""What the state machines and the events of AWS call in the engine function."""
