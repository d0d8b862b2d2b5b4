"""The two ways to a datapath's connection tracking."""
