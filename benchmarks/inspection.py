"""Programs whose cost under `gradwhy run` is measured from inside: `inspection.py memory|chain N`."""

import gc
import sys
import time
import tracemalloc

import torch


def memory(steps):
    """Bytes allocated by Python and still in use, after a tenth of the steps and after all."""
    net = torch.nn.Linear(4, 4)
    optimizer = torch.optim.SGD(net.parameters(), lr=1e-3)
    inputs, total = torch.randn(2, 4), torch.zeros(())
    tracemalloc.start()
    for step in range(1, steps + 1):
        optimizer.zero_grad()
        loss = net(inputs).square().mean()
        loss.backward()
        optimizer.step()
        total += loss.detach()
        if step in (steps // 10, steps):
            gc.collect()
            sys._clear_type_cache()  # Python's own, of bounded size; it slowly fills with attribute names
            print(tracemalloc.get_traced_memory()[0])


def chain(length):
    """CPU time of three steps, all inspected, on a graph of this many nodes."""
    weight = torch.ones(1, requires_grad=True)
    optimizer = torch.optim.SGD([weight], lr=1e-9)
    start = time.process_time()
    for _ in range(3):
        value = weight
        for _ in range(length):
            value = value.sin()
        optimizer.zero_grad()
        value.backward()
        optimizer.step()
    print(time.process_time() - start)


globals()[sys.argv[1]](int(sys.argv[2]))
