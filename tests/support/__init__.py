"""What the tests share. Only `internals` knows where things are inside gradwhy."""
