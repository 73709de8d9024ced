import torch


def plant(temperature, power):
    return temperature + 0.1 * (power - 0.5 * temperature)  # cause: growing-graph


def tune(steps=120):
    gains = torch.tensor([0.1, 0.0], requires_grad=True)
    room = {"temperature": torch.zeros(4)}
    for step in range(steps):
        setpoint = 1 + 0.1 * torch.randn(4)
        power = gains[0] * setpoint + gains[1]
        room["temperature"] = plant(room["temperature"], power)  # cause: growing-graph
        discomfort = (room["temperature"] - setpoint).square().mean()
        (slope,) = torch.autograd.grad(discomfort, gains, retain_graph=True)
        with torch.no_grad():
            gains -= 0.02 * slope
    return gains


torch.manual_seed(216)
gains = tune()
print("result", f"{sum(w.detach().double().abs().sum().item() for w in [gains]):.8f}")
