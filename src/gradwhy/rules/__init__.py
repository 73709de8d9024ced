"""One folder a rule. Nothing outside this package knows a rule's name, and no rule imports another."""
