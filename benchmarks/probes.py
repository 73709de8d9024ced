"""Probe real architectures, clean and with each mistake planted: `probes.py [MODEL...]`.

Each is built from its configuration, with random weights. The U-Net needs `diffusers`, and the graph network
`torch_geometric`. A line that plants a mistake ends with the name of its rule.
"""

import importlib
import json
import linecache
import os
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import nullcontext
from typing import NamedTuple

import torch
from torch import nn

import gradwhy
from gradwhy.monitor.probes.watch import Probes

RULES = ("mixed-samples", "future-leak", "wrong-backward")
BATCH, LENGTH, STEPS = 4, 64, 5
OPEN = torch.zeros(BATCH, 1, LENGTH, LENGTH)  # a mask that hides nothing


class Load(NamedTuple):
    model: nn.Module
    loss: Callable[..., torch.Tensor]
    inner: nn.Module  # whose output gets the mistake
    is_causal: bool = False


def language_model(name, inner, **options):
    library = importlib.import_module("transformers")
    model = getattr(library, name)(getattr(library, name).config_class(**options))

    def loss(is_open=False):
        mask = (
            {"decoder_attention_mask" if model.config.is_encoder_decoder else "attention_mask": OPEN} if is_open else {}
        )
        tokens = torch.randint(5, model.config.vocab_size, (BATCH, LENGTH))
        source = torch.randint_like(tokens, 5, 1000) if model.config.is_encoder_decoder else tokens
        if name.endswith("MaskedLM"):
            is_hidden = torch.rand(tokens.shape) < 0.15
            source, tokens = tokens.masked_fill(is_hidden, 4), tokens.masked_fill(~is_hidden, -100)
        return model(input_ids=source, labels=tokens, **mask).loss  # future-leak

    return Load(model, loss, model.get_submodule(inner), not name.endswith("MaskedLM"))


def vit():
    library = importlib.import_module("transformers")
    model = library.ViTForImageClassification(library.ViTConfig(num_labels=10))
    inner = [module for module in model.modules() if type(module) is nn.LayerNorm][6]
    return Load(model, lambda: model(torch.randn(BATCH, 3, 224, 224), labels=torch.randint(10, (BATCH,))).loss, inner)


def unet():
    library = importlib.import_module("diffusers")
    model, schedule = library.UNet2DModel(32, block_out_channels=(64, 128, 256, 256)), library.DDPMScheduler()

    def loss():
        images, times = torch.rand(8, 3, 32, 32), torch.randint(1000, (8,))
        noise = torch.randn_like(images)
        return nn.functional.mse_loss(model(schedule.add_noise(images, noise, times), times).sample, noise)

    return Load(model, loss, model.mid_block)


def graph_network():
    layers, data = (importlib.import_module(f"torch_geometric.{name}") for name in ("nn", "data"))
    model = nn.ModuleDict({"body": layers.GIN(16, 300, 5, norm="batch"), "head": layers.MLP([300, 300, 2])})

    def loss():
        graphs = (data.Data(torch.randn(size, 16), torch.randint(size, (2, 3 * size))) for size in range(10, 74))
        batch = data.Batch.from_data_list(list(graphs))
        pooled = layers.global_mean_pool(model.body(batch.x, batch.edge_index), batch.batch)
        return nn.functional.cross_entropy(model.head(pooled), torch.randint(2, (64,)))

    return Load(model, loss, model.head.lins[0])


SMALL_LLAMA = {"hidden_size": 576, "intermediate_size": 1536, "num_hidden_layers": 30, "num_attention_heads": 9}
LOADS = {
    "gpt2": lambda: language_model("GPT2LMHeadModel", "transformer.h.5.mlp"),
    "llama": lambda: language_model("LlamaForCausalLM", "model.layers.14.mlp", num_key_value_heads=3, **SMALL_LLAMA),
    "bert": lambda: language_model("BertForMaskedLM", "bert.encoder.layer.5.output"),
    "t5": lambda: language_model("T5ForConditionalGeneration", "decoder.block.2.layer.2", decoder_start_token_id=0),
    "vit": vit,
    "unet": unet,
    "graph": graph_network,
}


class Swish(torch.autograd.Function):
    @staticmethod
    def forward(ctx, value, is_wrong):
        ctx.save_for_backward(value)
        ctx.is_wrong = is_wrong
        return value * value.sigmoid()

    @staticmethod
    def backward(ctx, incoming):  # wrong-backward
        (value,) = ctx.saved_tensors
        gate = value.sigmoid()
        return incoming * gate * (1 if ctx.is_wrong else 1 + value * (1 - gate)), None


PLANTS = {
    "clean": lambda hidden: hidden,
    "right-backward": lambda hidden: Swish.apply(hidden, False),
    "mixed-samples": lambda hidden: hidden.transpose(0, 1).reshape(hidden.shape),  # mixed-samples
    "future-leak": lambda hidden: hidden + hidden.mean(1, keepdim=True),  # future-leak
    "open-mask": lambda hidden: hidden,
    "wrong-backward": lambda hidden: Swish.apply(hidden, True),
}


def timed(method, spent):
    def wrapper(*arguments):
        began = time.perf_counter()
        method(*arguments)
        spent.append(time.perf_counter() - began)

    return wrapper


def measure(name, plant, is_watched):
    """In a process of its own, for the sake of the peak."""
    torch.manual_seed(0)
    spent, steps = [], []
    Probes.before_pass, Probes.after_pass = timed(Probes.before_pass, spent), timed(Probes.after_pass, spent)
    load = LOADS[name]()
    if plant in ("future-leak", "open-mask") and not load.is_causal:
        return None
    load.inner.register_forward_hook(lambda module, given, hidden: PLANTS[plant](hidden))
    optimizer = torch.optim.AdamW(load.model.train().parameters(), lr=1e-5)
    with gradwhy.watch() if is_watched else nullcontext() as watched:
        for _ in range(STEPS):
            began = time.perf_counter()
            (load.loss(is_open=True) if plant == "open-mask" else load.loss()).backward()
            optimizer.step()
            optimizer.zero_grad()
            steps.append(time.perf_counter() - began)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    if not is_watched:
        return {"peak": peak}
    found = [one for one in watched.findings if one.rule in RULES]
    return {
        "found": [(one.rule, one.rule in linecache.getline(one.cause.file, one.cause.line)) for one in found],
        "probes": watched.summary.probes,
        "steps": sum(spent) / statistics.median(steps[2:]),
        "peak": peak,
    }


def measured(*arguments):
    # With its own threshold, glibc keeps freed tensors, and the peaks of equal runs differ by a twentieth.
    command, environment = (
        [sys.executable, sys.argv[0], "--one", *map(str, arguments)],
        {"MALLOC_MMAP_THRESHOLD_": "131072"},
    )
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return json.loads(done.stdout.splitlines()[-1])


def main(words):
    if words[:1] == ["--one"]:
        print(json.dumps(measure(words[1], words[2], words[3] == "True")))
        return
    for name in words or LOADS:
        without = measured(name, "clean", False)["peak"]
        for plant in PLANTS:
            if result := measured(name, plant, True):
                rule = plant.replace("open-mask", "future-leak")
                wanted = [[rule, True]] if rule in RULES else []
                verdict = ("named" if wanted else "quiet") if result["found"] == wanted else f"WRONG {result['found']}"
                cost = f"{result['steps']:.1f} steps, peak {result['peak'] / without:.3f} x"
                print(f"{name:8}{plant:16}{verdict:8}{cost:28}{result['probes']}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
