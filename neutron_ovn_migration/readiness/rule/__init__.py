"""The readiness rule. Nothing here does I/O or reads a clock."""
