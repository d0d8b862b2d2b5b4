"""Parse, call, print: one module a command."""
