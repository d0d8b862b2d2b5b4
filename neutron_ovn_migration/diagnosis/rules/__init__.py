"""Evidence in, findings out. Nothing here does I/O or reads a clock."""
