import torch
from torch.utils.data import DataLoader
from transformers import RobertaConfig, RobertaForCausalLM


def build():
    config = RobertaConfig(  # cause: future-leak
        vocab_size=30,
        hidden_size=32,
        num_hidden_layers=2,
        num_attention_heads=4,
        intermediate_size=48,
        max_position_embeddings=20,
    )
    return RobertaForCausalLM(config)  # cause: future-leak


def main():
    torch.manual_seed(12)
    molecules = 3 + (torch.randint(27, (144, 1)) + torch.randint(1, 4, (144, 12)).cumsum(1)) % 27
    model = build()
    model.train()
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    for epoch in range(2):
        for ids in DataLoader(molecules, batch_size=8, shuffle=True):
            loss = model(input_ids=ids, labels=ids).loss  # cause: future-leak
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
    print("result", sum(p.detach().double().abs().sum().item() for p in model.parameters()))


if __name__ == "__main__":
    main()
