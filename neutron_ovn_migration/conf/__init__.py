"""oslo.config options in, plain settings out."""
