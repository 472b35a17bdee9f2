"""The stackstep command: a client of the API."""
