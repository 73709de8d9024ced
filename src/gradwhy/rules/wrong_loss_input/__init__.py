"""A loss that gets the wrong kind of value."""
