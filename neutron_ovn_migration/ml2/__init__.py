"""Neutron's mechanism driver."""
