import torch


def log_likelihood(centres, log_widths, points):
    z = (points[:, None] - centres) / log_widths.exp()
    return torch.logsumexp(-0.5 * z**2 - log_widths, dim=1).mean()


def ascend(centres, log_widths, points):
    fit = log_likelihood(centres, log_widths, points)
    by_centre, by_width = torch.autograd.grad(fit, (centres, log_widths))
    with torch.no_grad():
        centres += 0.5 * by_centre
        log_widths += 0.1 * by_width


torch.manual_seed(208)
heights = torch.cat([torch.randn(60) * 0.4 - 2, torch.randn(60) + 1.5])
centres = torch.tensor([-0.5, 0.5], requires_grad=True)
log_widths = torch.zeros(2, requires_grad=True)
for it in range(50):
    ascend(centres, log_widths, heights)
print("result %.8f" % sum(float(w.detach().double().norm()) for w in (centres, log_widths)))
