"""What surrounds the update: new optimizers, copies of weights, checkpoints, and the other ranks."""
