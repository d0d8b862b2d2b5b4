"""The notifier interface, and the backends that ship with it."""
