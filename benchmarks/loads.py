"""Training as people run it on a GPU: `loads.py LOAD STEPS`. Prints the seconds of the run, those of its second half,
and its peak of memory on `DEVICE`. With a depth, `build` makes a load small enough for a CPU.
"""

import sys

import torch
import torch.nn.functional as F
from loops import DEVICE, clock
from torch import nn


def _language(net, batch, length):
    tokens = torch.randint(net.config.vocab_size, (batch, length))

    def loss():
        with torch.autocast(DEVICE.type, torch.bfloat16, enabled=DEVICE.type != "cpu"):
            return net(input_ids=tokens.roll(1, 1), labels=tokens, use_cache=False).loss

    return net, loss


def gpt2(depth):
    from transformers import GPT2Config, GPT2LMHeadModel

    if depth is None:
        return _language(GPT2LMHeadModel(GPT2Config()), 8, 1024)
    config = GPT2Config(vocab_size=512, n_embd=32, n_layer=depth, n_head=2, bos_token_id=0, eos_token_id=0)
    return _language(GPT2LMHeadModel(config), 2, 16)


def _llama(depth):
    from transformers import LlamaConfig, LlamaForCausalLM

    if depth is None:
        sizes = {"hidden_size": 2048, "intermediate_size": 5632, "num_attention_heads": 32, "num_key_value_heads": 4}
    else:
        sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2, "vocab_size": 512}
    return LlamaForCausalLM(LlamaConfig(num_hidden_layers=depth or 22, **sizes))


def llama(depth):
    return _language(_llama(depth), *((2, 16) if depth else (4, 1024)))


def lora(depth):
    from peft import LoraConfig, get_peft_model

    frozen = _llama(depth) if depth else _llama(depth).bfloat16()
    net = get_peft_model(frozen, LoraConfig(r=16, target_modules=["q_proj", "v_proj"]))
    return _language(net, 2, 16 if depth else 512)


def resnet(depth):
    from transformers import ResNetConfig, ResNetForImageClassification

    small = {"embedding_size": 8, "hidden_sizes": [16] * 4, "depths": [depth] * 4} if depth else {}
    net = ResNetForImageClassification(ResNetConfig(num_labels=1000, **small)).to(memory_format=torch.channels_last)
    batch, side = (4, 32) if depth else (128, 224)
    images = torch.randn(batch, 3, side, side).to(memory_format=torch.channels_last)
    labels = torch.randint(1000, (batch,))

    def loss():
        with torch.autocast(DEVICE.type, enabled=DEVICE.type != "cpu"):
            return F.cross_entropy(net(images).logits, labels)

    return net, loss


def cell(depth):
    net, series = nn.LSTMCell(64, 256), torch.randn(5 * depth if depth else 50, 32, 64)

    def loss():
        state, total = None, 0
        for row in series:
            state = net(row, state)
            total = total + (state[0][:, :64] - row).pow(2).mean()
        return total

    return net, loss


def _layers(depth):
    hidden = [module for _ in range(depth or 1) for module in (nn.Linear(256, 256), nn.Tanh())]
    net = nn.Sequential(nn.Linear(8, 256), nn.Tanh(), *hidden, nn.Linear(256, 4))
    return net, torch.randn(32 if depth else 512, 8), torch.randn(32 if depth else 512, 4)


def mlp(depth):
    net, inputs, targets = _layers(depth)
    return net, lambda: F.mse_loss(net(inputs), targets)


def policy(depth):
    net, states, taken = _layers(depth)

    def loss():
        mean, spread = net(states).chunk(2, -1)
        law = torch.distributions.Normal(mean, spread.exp(), validate_args=False)
        ratio, advantage = (law.log_prob(taken[:, :2]).sum(-1) + 3).exp(), taken[:, 3]
        return -torch.min(ratio * advantage, ratio.clamp(0.8, 1.2) * advantage).mean() - 0.01 * law.entropy().mean()

    return net, loss


def softmax(depth):
    words, width = (2000, 8 * depth) if depth else (50_000, 256)
    net = nn.Sequential(nn.Embedding(words, width), nn.LayerNorm(width), nn.Linear(width, words))
    tokens = torch.randint(words, (64 if depth else 8192,))
    return net, lambda: F.cross_entropy(net(tokens), tokens)


LOADS = {load.__name__: load for load in (gpt2, resnet, llama, lora, cell, policy, mlp, softmax)}


def build(name, depth=None):
    """A function that runs one step."""
    torch.manual_seed(0)
    with DEVICE:
        net, loss = LOADS[name](depth)
    optimizer = torch.optim.AdamW([weight for weight in net.parameters() if weight.requires_grad], 1e-5, fused=True)
    scaler = torch.amp.GradScaler(DEVICE.type, enabled=name == "resnet" and DEVICE.type != "cpu")

    def step():
        optimizer.zero_grad()
        scaler.scale(loss()).backward()
        scaler.step(optimizer)
        scaler.update()

    return step


def main(name, steps):
    step, marks = build(name), []
    step()  # it loads the kernels
    for _ in range(2):
        marks.append(clock())
        for _ in range(int(steps) // 2):
            step()
    end = clock()
    print(end - marks[0], end - marks[1], torch.get_device_module(DEVICE).max_memory_allocated())


if __name__ == "__main__":
    main(*sys.argv[1:])
