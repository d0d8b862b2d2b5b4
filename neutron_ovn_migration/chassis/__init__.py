"""On a hypervisor: the relay, the look at the switch, metadata and interfaces."""
