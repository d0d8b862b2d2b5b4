"""The hypervisor's agent: the relay, flow verification, metadata and flaps."""
