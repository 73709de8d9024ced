"""The Transformers `Trainer` tunes distilgpt2 on a `datasets` pipeline, and each loss is kept with its graph."""

import datasets
import transformers

NAME = "distilbert/distilgpt2"
transformers.set_seed(0)
with open("notes.txt", "w") as notes:
    notes.writelines(f"The tide at pier {at} is {'high' if at % 3 else 'low'} today.\n" for at in range(22))
tokenizer = transformers.AutoTokenizer.from_pretrained(NAME)
tokenizer.pad_token = tokenizer.eos_token
rows = datasets.load_dataset("text", data_files="notes.txt", cache_dir="cache")["train"]
rows = rows.map(lambda batch: tokenizer(batch["text"]), batched=True, remove_columns=["text"])
model = transformers.AutoModelForCausalLM.from_pretrained(NAME).requires_grad_(False)
model.transformer.h[-1].requires_grad_(True)
history = []


class Trainer(transformers.Trainer):
    def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
        loss = model(**inputs).loss
        history.append(loss)  # to blame
        return loss


options = transformers.TrainingArguments(
    "out", num_train_epochs=1, per_device_train_batch_size=1, dataloader_num_workers=1, report_to=[], use_cpu=True
)
collator = transformers.DataCollatorForLanguageModeling(tokenizer, mlm=False)
Trainer(model, options, data_collator=collator, train_dataset=rows).train()
