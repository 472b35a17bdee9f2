"""Turns the table's stream into messages. Nothing else sends any, so each write that succeeds has its own."""
