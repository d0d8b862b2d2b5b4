"""Reads, writes and RowEvents that know a schema. No Row leaves this folder."""
