"""Entry points. They only start, stop and display."""
