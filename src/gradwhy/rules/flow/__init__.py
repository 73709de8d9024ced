"""Gradients do not reach the weights, or reach the wrong update."""
