"""Memory or time is spent on graphs that train nothing."""
