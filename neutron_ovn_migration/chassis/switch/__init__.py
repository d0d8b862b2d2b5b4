"""OpenFlow, and what we know of ovn-controller and its pipeline."""
