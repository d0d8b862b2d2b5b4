"""The libvirt hook, and the agent's side of it."""
