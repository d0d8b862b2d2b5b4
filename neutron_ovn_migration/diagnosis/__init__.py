"""Evidence in, findings out. The rules are pure functions of the evidence."""
