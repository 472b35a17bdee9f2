"""The console: a page in `static`, and the server on loopback that gives it and passes on its requests."""
