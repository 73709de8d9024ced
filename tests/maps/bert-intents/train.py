import tempfile
from dataclasses import dataclass, field

import torch
import torch.nn.functional as F
from transformers import BertConfig, BertModel, HfArgumentParser, Trainer, TrainingArguments, set_seed
from transformers.modeling_outputs import SequenceClassifierOutput


@dataclass
class ModelArguments:
    num_intents: int = 3
    num_slots: int = 5
    slot_weight: float = 0.5
    freeze: list[str] = field(default_factory=lambda: ["encoder.layer.1"])


class JointBert(torch.nn.Module):
    def __init__(self, config, margs):
        super().__init__()
        self.bert = BertModel(config)
        self.intent_head = torch.nn.Linear(config.hidden_size, margs.num_intents)
        self.slot_head = torch.nn.Linear(config.hidden_size, margs.num_slots)
        self.slot_weight = margs.slot_weight

    def forward(self, input_ids, attention_mask=None, labels=None, slots=None):
        hidden = self.bert(input_ids, attention_mask=attention_mask).last_hidden_state
        logits = self.intent_head(hidden.mean(1))
        intent_loss = F.cross_entropy(logits, labels)
        slot_loss = F.cross_entropy(self.slot_head(hidden).transpose(1, 2), slots)
        return SequenceClassifierOutput(loss=intent_loss + self.slot_weight * slot_loss, logits=logits)


def utterances(n, margs):
    ids = torch.randint(1, 60, (n, 10))
    return [
        {"input_ids": r, "attention_mask": torch.ones_like(r), "labels": int(r[0]) % margs.num_intents, "slots": r % margs.num_slots}
        for r in ids
    ]


def main():
    (margs,) = HfArgumentParser(ModelArguments).parse_args_into_dataclasses()
    set_seed(13)
    config = BertConfig(vocab_size=60, hidden_size=16, num_hidden_layers=3, num_attention_heads=2,
                        intermediate_size=32, max_position_embeddings=16)
    model = JointBert(config, margs)
    for name, param in model.named_parameters():
        if any(prefix in name for prefix in margs.freeze):
            param.requires_grad_(False)
    with tempfile.TemporaryDirectory() as out:
        targs = TrainingArguments(out, max_steps=16, per_device_train_batch_size=8, gradient_accumulation_steps=2,
                                  learning_rate=2e-3, warmup_steps=2, save_strategy="no", report_to=[],
                                  use_cpu=True, disable_tqdm=True, logging_steps=8)
        Trainer(model=model, args=targs, train_dataset=utterances(128, margs)).train()


if __name__ == "__main__":
    main()
