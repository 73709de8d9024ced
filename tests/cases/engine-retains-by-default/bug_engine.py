import torch


class Engine:
    def __init__(self, net, lr, keep_graph=True):  # cause: needless-retain
        self.net = net
        self.opt = torch.optim.Adam(net.parameters(), lr=lr)
        self.backward_options = {"retain_graph": keep_graph}

    def minimise(self, loss):
        self.opt.zero_grad()
        loss.backward(**self.backward_options)  # cause: needless-retain
        torch.nn.utils.clip_grad_norm_(self.net.parameters(), 2.0)
        self.opt.step()
