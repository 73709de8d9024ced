"""What is always on: passes, updates, writes, crashes and the finiteness of the loss. It opens the windows."""
