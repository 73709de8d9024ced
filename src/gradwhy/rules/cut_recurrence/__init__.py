"""A recurrent state that is detached at every time step."""
