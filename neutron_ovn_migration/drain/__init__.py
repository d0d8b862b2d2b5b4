"""Emptying a host through Nova, with diagnosis before and after."""
