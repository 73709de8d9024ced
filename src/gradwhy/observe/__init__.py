"""The costly looks, taken in windows and after a crash: the trace of calls, graphs, gradients and the heap."""
