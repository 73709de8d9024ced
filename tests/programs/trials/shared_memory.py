"""It writes its argument to the file that SHARED names, from native code."""

import os
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import torch

pq.write_table(pa.table({"a": [sys.argv[1]]}), os.environ["SHARED"])
w = torch.ones(1, requires_grad=True)
opt = torch.optim.SGD([w], lr=0.1)
for _step in range(20):
    opt.zero_grad()
    w.pow(2).sum().backward()
    opt.step()
