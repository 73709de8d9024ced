"""Which term of which loss trains which parameter.

`tally` listens to the recorder: it splits each loss into `terms`, and keeps what they gave. `assembly` makes the map.
"""
