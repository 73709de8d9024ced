from .moe import SwitchFeedForward

__all__ = ["SwitchFeedForward"]
