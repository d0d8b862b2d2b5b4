"""OVSDB's transport, which knows no table of OVN's."""
