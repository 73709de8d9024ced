"""Updates that change nothing."""
