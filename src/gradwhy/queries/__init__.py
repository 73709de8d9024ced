"""What several rules need to know, worked out once from the events. `Analyses` in `run.py` hands it to them."""
