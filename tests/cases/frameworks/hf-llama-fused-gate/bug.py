import torch
import torch.nn.functional as F
from torch import nn
from transformers import LlamaConfig, LlamaForCausalLM


class FusedSwiGLU(torch.autograd.Function):
    @staticmethod
    def forward(ctx, gate, up):
        ctx.save_for_backward(gate, up)
        return F.silu(gate) * up

    @staticmethod
    def backward(ctx, dy):  # cause: wrong-backward
        gate, up = ctx.saved_tensors
        s = torch.sigmoid(gate)
        d_up = dy * gate * s
        d_gate = dy * up * s * (1 + gate * (1 - s))
        return d_up, d_gate  # cause: wrong-backward


class FusedMLP(nn.Module):
    def __init__(self, mlp):
        super().__init__()
        self.gate_proj, self.up_proj, self.down_proj = mlp.gate_proj, mlp.up_proj, mlp.down_proj

    def forward(self, x):
        return self.down_proj(FusedSwiGLU.apply(self.gate_proj(x), self.up_proj(x)))  # cause: wrong-backward


torch.manual_seed(21)
model = LlamaForCausalLM(LlamaConfig(vocab_size=32, hidden_size=24, intermediate_size=40, num_hidden_layers=2,
                                     num_attention_heads=2, max_position_embeddings=16, use_cache=False))
for layer in model.model.layers:
    layer.mlp = FusedMLP(layer.mlp)
optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
for step in range(36):
    ids = (torch.randint(32, (6, 1)) + torch.randint(1, 3, (6, 11)).cumsum(1)) % 32
    model(input_ids=ids, labels=ids).loss.backward()
    optimizer.step()
    optimizer.zero_grad()
print("result", sum(p.detach().double().abs().sum().item() for p in model.parameters()))
