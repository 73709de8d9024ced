import tempfile

import torch
from transformers import BertConfig, BertForSequenceClassification, Trainer, TrainingArguments, set_seed


class LayerwiseTrainer(Trainer):
    """Uses a smaller rate for layers nearer the input."""

    decay = 0.8

    def create_optimizer(self, model=None):
        if self.optimizer is None:
            bert = self.model.bert
            stages = [[self.model.classifier, bert.pooler]]
            stages += [[layer] for layer in reversed(bert.encoder.layer)]
            stages += [[bert.embeddings]]
            groups = []
            for depth, modules in enumerate(stages):
                params = [p for module in modules for p in module.parameters()]
                groups.append({"params": params, "lr": self.args.learning_rate * self.decay**depth})
            self.optimizer = torch.optim.AdamW(groups, weight_decay=0.01)
        return self.optimizer


set_seed(323)
config = BertConfig(
    vocab_size=30, hidden_size=16, num_hidden_layers=2, num_attention_heads=2,
    intermediate_size=24, max_position_embeddings=8, num_labels=3,
)
model = BertForSequenceClassification(config)
rows = [{"input_ids": torch.randint(1, 10, (6,)) + 10 * (i % 3), "labels": i % 3} for i in range(64)]
with tempfile.TemporaryDirectory() as scratch:
    args = TrainingArguments(
        output_dir=scratch, max_steps=32, per_device_train_batch_size=8, learning_rate=4e-3, use_cpu=True,
        save_strategy="no", logging_strategy="no", report_to=[], disable_tqdm=True,
    )
    trainer = LayerwiseTrainer(model=model, args=args, train_dataset=rows)
    trainer.train()

checksum = sum(p.detach().double().abs().sum().item() for p in model.parameters())
print(f"result {checksum:.8f}")
