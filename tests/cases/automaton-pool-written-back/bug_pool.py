import torch


class Pool:
    def __init__(self, states):
        self.states = states

    def draw(self, n):
        slots = torch.randperm(len(self.states))[:n]
        return slots, self.states[slots]

    def put_back(self, slots, grown):
        self.states[slots] = grown  # cause: carried-state
