"""What an operator sees and does: the HTTP API, and the console that is built on it."""
