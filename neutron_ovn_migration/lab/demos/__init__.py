"""The migrations that `demo` shows."""
