"""It logs to PostgreSQL, calls a webhook and uploads checkpoints. PORT and PGP name the ports on 127.0.0.1."""

import io
import os
import urllib.request

import psycopg2
import torch
from torch import nn


def send(method, path, body):
    urllib.request.urlopen(urllib.request.Request(f"http://127.0.0.1:{os.environ['PORT']}{path}", body, method=method))


db = psycopg2.connect(host="127.0.0.1", port=os.environ["PGP"], user="me", dbname="postgres")
db.autocommit = True
sql = db.cursor()
sql.execute(
    "create table if not exists metrics(run text, step int, loss real); create table if not exists starts(run text)"
)
sql.execute("delete from metrics where run = 'baseline'; insert into starts values ('baseline')")
send("POST", "/webhook", b"started")
torch.manual_seed(0)
net = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 1))
opt = torch.optim.SGD(net.parameters(), lr=0.05)
x, y = torch.randn(32, 4), torch.randn(32, 1)
history = []
for step in range(100):
    loss = (net(x) - y).pow(2).mean()
    loss.backward()
    opt.step()
    history.append(loss)
    sql.execute("insert into metrics values ('baseline', %s, %s)", (step, loss.item()))
    if step % 50 == 0 or step == 99:
        torch.save(net.state_dict(), blob := io.BytesIO())
        send("PUT", "/bucket/latest.pt", blob.getvalue())
send("POST", "/webhook", b"finished")
