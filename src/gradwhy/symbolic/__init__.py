"""`gradwhy check`: follow the source with symbolic tensors, and see what autograd would do."""
