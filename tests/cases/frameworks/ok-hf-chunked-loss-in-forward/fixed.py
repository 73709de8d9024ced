import torch
from transformers import GPT2Config, GPT2Model


class ChunkedHeadLoss(torch.autograd.Function):
    """Projection and cross-entropy in chunks; the gradients are made in the forward pass, so no logits are kept."""

    @staticmethod
    def forward(ctx, hidden, weight, targets):
        count = len(targets)
        loss, d_hidden, d_weight = hidden.new_zeros(()), torch.empty_like(hidden), torch.zeros_like(weight)
        for start in range(0, count, 16):
            h, t = hidden[start:start + 16], targets[start:start + 16]
            log_p = (h @ weight.t()).log_softmax(-1)
            rows = torch.arange(len(t))
            loss -= log_p[rows, t].sum()
            d_logits = log_p.exp_()
            d_logits[rows, t] -= 1
            d_hidden[start:start + 16] = d_logits @ weight
            d_weight.addmm_(d_logits.t(), h)
        ctx.save_for_backward(d_hidden / count, d_weight / count)
        return loss / count

    @staticmethod
    def backward(ctx, grad):
        d_hidden, d_weight = ctx.saved_tensors
        return grad * d_hidden, grad * d_weight, None


torch.manual_seed(42)
model = GPT2Model(GPT2Config(vocab_size=26, n_positions=12, n_embd=24, n_layer=1, n_head=2, bos_token_id=0, eos_token_id=0, use_cache=False))
optimizer = torch.optim.AdamW(model.parameters(), lr=4e-3)
for step in range(32):
    for _ in range(2):
        ids = (torch.randint(26, (4, 1)) + torch.randint(1, 3, (4, 11)).cumsum(1)) % 26
        hidden = model(input_ids=ids[:, :-1]).last_hidden_state
        loss = ChunkedHeadLoss.apply(hidden.flatten(0, 1), model.wte.weight, ids[:, 1:].flatten())
        (loss / 2).backward()
    optimizer.step()
    optimizer.zero_grad()
print("result", sum(p.detach().double().abs().sum().item() for p in model.parameters()))
