"""The chassis agent, and what reads a hypervisor's own switch."""
