import torch
from peft import LoraConfig, get_peft_model
from transformers import LlamaConfig, LlamaModel


class RewardModel(torch.nn.Module):
    def __init__(self, config):
        super().__init__()
        self.backbone = LlamaModel(config)
        self.value_head = torch.nn.Linear(config.hidden_size, 1)

    def forward(self, input_ids):
        last = self.backbone(input_ids=input_ids, use_cache=False).last_hidden_state[:, -1]
        return self.value_head(last).squeeze(-1)


def build(rank):
    config = LlamaConfig(vocab_size=48, hidden_size=16, intermediate_size=32, num_hidden_layers=2,
                         num_attention_heads=2, num_key_value_heads=2, max_position_embeddings=32)
    lora = LoraConfig(r=rank, lora_alpha=2 * rank, target_modules=["q_proj", "v_proj"])
    return get_peft_model(RewardModel(config), lora)
