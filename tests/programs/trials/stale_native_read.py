"""It writes its data anew and reads it from native code. The argument 0 makes the loss infinite."""

import sys

import pyarrow as pa
import torch
from torch import nn

table = pa.table({"x": [float(sys.argv[1]), 2.0, 3.0]})  # "preprocessing", written anew in each run
with open("data.arrow", "wb") as f, pa.ipc.new_stream(f, table.schema) as w:
    w.write_table(table)
x = torch.tensor(pa.ipc.open_stream(pa.memory_map("data.arrow")).read_all()["x"].to_pylist())[:, None]
torch.manual_seed(0)
net = nn.Linear(1, 1)
opt = torch.optim.SGD(net.parameters(), lr=0.01)
for _step in range(30):
    loss = net(x.log()).pow(2).mean()
    opt.zero_grad()
    loss.backward()
    opt.step()
print(loss.item())
