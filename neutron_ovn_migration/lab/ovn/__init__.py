"""Real and simulated parts of OVN."""
