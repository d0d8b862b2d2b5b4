"""The running engine, which joins core, ovsdb and notifiers."""
