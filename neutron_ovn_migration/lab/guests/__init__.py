"""Guests, and the traffic that they see."""
