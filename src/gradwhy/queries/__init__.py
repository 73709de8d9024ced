"""What several rules need to know, worked out once from the events. `Queries` in `run.py` hands it to them."""
