"""Continue training a small language model on a second corpus with the Trainer."""
import tempfile

import torch
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments, set_seed

set_seed(21)
config = LlamaConfig(
    vocab_size=32, hidden_size=16, intermediate_size=32, num_hidden_layers=1, num_attention_heads=2,
    max_position_embeddings=16, use_cache=False,
)


def corpus(stride):
    rows = (torch.randint(32, (96, 1)) + stride * torch.arange(10)) % 32
    return [{"input_ids": row, "labels": row} for row in rows]


def fit(model, data, folder, lr):
    args = TrainingArguments(
        folder, max_steps=30, per_device_train_batch_size=8, learning_rate=lr, use_cpu=True, seed=21,
        report_to=[], save_strategy="no", disable_tqdm=True,
    )
    Trainer(model=model, args=args, train_dataset=data).train()


with tempfile.TemporaryDirectory() as tmp:
    base = LlamaForCausalLM(config)
    fit(base, corpus(1), tmp, 1e-2)
    base.save_pretrained(f"{tmp}/base")

    model = LlamaForCausalLM(config)
    model.from_pretrained(f"{tmp}/base")  # cause: unloaded-weights
    fit(model, corpus(1) + corpus(3), tmp, 2e-3)
print("result", sum(p.detach().abs().sum().item() for p in [*base.parameters(), *model.parameters()]))
