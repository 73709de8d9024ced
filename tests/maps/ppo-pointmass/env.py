import numpy as np


class PointMass:
    """A batch of damped point masses that should be steered to the origin."""

    def __init__(self, n, seed):
        self.n = n
        self.rng = np.random.default_rng(seed)

    def reset(self):
        self.state = self.rng.normal(size=(self.n, 4)).astype(np.float32)
        return self.state.copy()

    def step(self, action):
        self.state[:, 2:] = 0.9 * self.state[:, 2:] + 0.2 * np.clip(action, -1, 1)
        self.state[:, :2] += 0.1 * self.state[:, 2:]
        return self.state.copy(), -np.linalg.norm(self.state[:, :2], axis=1)
