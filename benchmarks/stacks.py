"""Training on real stacks, to measure: `stacks.py (gpt2 | llama | ddp) --meet FOLDER COUNT`. Prints its time."""

import contextlib
import sys
import tempfile

import torch
import torch.distributed as dist
from loops import DEVICE, clock, meet, transformer

STEPS = 250


def gpt2(folder):
    from transformers import GPT2Config, GPT2LMHeadModel

    config = GPT2Config(vocab_size=256, n_positions=64, n_embd=128, n_layer=2, n_head=4, bos_token_id=0, eos_token_id=0)
    return trainer(GPT2LMHeadModel(config), folder)


def llama(folder):
    from transformers import LlamaConfig, LlamaForCausalLM

    config = LlamaConfig(
        vocab_size=256, hidden_size=128, intermediate_size=384, num_hidden_layers=4, num_attention_heads=4
    )
    return trainer(LlamaForCausalLM(config), folder)


def trainer(model, folder):
    from transformers import Trainer, TrainingArguments

    data = [{"input_ids": row, "labels": row} for row in torch.randint(256, (4 * STEPS, 64))]
    arguments = TrainingArguments(
        folder,
        per_device_train_batch_size=4,
        num_train_epochs=1,
        use_cpu=DEVICE.type == "cpu",
        save_strategy="no",
        disable_tqdm=True,
    )
    return Trainer(model, arguments, train_dataset=data).train


def ddp(folder):
    dist.init_process_group("gloo")
    net = torch.nn.parallel.DistributedDataParallel(transformer()[0].to(DEVICE))
    tokens, optimizer = torch.randn(8, 64, 128, device=DEVICE), torch.optim.Adam(net.parameters(), lr=1e-4)

    def train():
        for _ in range(STEPS):
            optimizer.zero_grad()
            torch.nn.functional.mse_loss(net(tokens), tokens).backward()
            optimizer.step()

    return train


def main():
    torch.set_num_threads(1)
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(sys.stderr):
        train = {"gpt2": gpt2, "llama": llama, "ddp": ddp}[sys.argv[1]](folder)
        first = not dist.is_initialized() or dist.get_rank() == 0
        if first:
            meet(*sys.argv[3:])
        start = clock()
        train()
        spent = clock() - start
    if first:
        print(spent)
    if dist.is_initialized():
        dist.barrier()
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
