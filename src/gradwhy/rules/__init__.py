"""Turning facts into findings. Rules never see a live tensor."""
