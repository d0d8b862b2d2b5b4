"""Keystone, Nova and Neutron over HTTP."""
