"""From an outcome to the notifiers: order, retries and the last check."""
