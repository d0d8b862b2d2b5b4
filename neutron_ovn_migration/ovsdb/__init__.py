"""Connections, RowEvents and commands. No Row leaves this folder."""
