"""Neutron: the mechanism driver, and duplicated port bindings."""
