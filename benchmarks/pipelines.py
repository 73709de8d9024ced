"""Time the work of a data pipeline: `pipelines.py KIND`. It exits with the seconds, as a trial shows only that."""

import os
import subprocess
import sys
import time

import torch

FILES = [f"data/{at}.bin" for at in range(5000)]


def python_reads():
    for path in FILES * 4:
        with open(path, "rb") as stream:
            stream.read()


def native_reads():
    for path in FILES * 4:
        torch.from_file(path, size=1024).sum()


def commands():
    subprocess.run("cp -r data copy && rm -r copy", shell=True, check=True)


def loader():
    images = torch.zeros(1, 3, 224, 224).expand(12_000, -1, -1, -1)
    for _ in torch.utils.data.DataLoader(images, batch_size=32, num_workers=2):
        pass


if not os.path.isdir("data"):
    os.mkdir("data")
    for path in FILES:
        with open(path, "wb") as stream:
            stream.write(bytes(4096))
began = time.perf_counter()
globals()[sys.argv[1]]()
raise SystemExit(f"took {time.perf_counter() - began:.4f} s")
