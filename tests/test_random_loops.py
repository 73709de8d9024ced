"""Random training loops, with and without a planted fault."""

import tempfile
from pathlib import Path

from hypothesis import given, seed, settings
from hypothesis import strategies as st
from support.programs import RULES
from support.projects import Project

BLAME = "  # to blame"


def build(fault, depth, activation, optimizer, recurrent, in_function, clear_first, clip, steps, names):
    net, state, loss = names
    layers = ", ".join(f"nn.Linear(4, 4), nn.{activation}()" for _ in range(depth))
    held = f"[*{net}.parameters(), *head.parameters()]"
    setup = [f"{net} = nn.Sequential({layers})", "head = nn.Linear(4, 4)", "data = torch.randn(5, 4)"]
    setup += [f"{state}, total, log = torch.zeros(5, 4), 0.0, []"]
    forward = [f"{state} = {net}(data + {state})" if recurrent else f"{state} = {net}(data)"]
    forward += [f"{loss} = (head({state}) - data).square().mean()"]
    backward = [f"{loss}.backward()"] + [f"nn.utils.clip_grad_norm_({held}, 1.0)"] * clip
    clear, update, tail = ["optimizer.zero_grad()"], ["optimizer.step()"], [f"{state} = {state}.detach()"]
    made = ""
    if fault == "carried-state":
        forward[0], tail = f"{state} = {net}(data + {state}){BLAME}", []
    elif fault == "accumulated-loss":
        forward += [f"total = total + {loss}{BLAME}"]
        backward[0] = "total.backward()"
    elif fault == "stale-precompute":
        setup += [f"extra = {net}(data){BLAME}"]
        forward[1] += " + (extra * data).mean()"
    elif fault == "shared-graph":
        backward[:1] = [backward[0] + BLAME, f"{state}.abs().mean().backward()"]
    elif fault == "step-before-backward":
        backward = [f"{loss}.backward(retain_graph=True)", f"optimizer.step(){BLAME}", *backward]
    elif fault == "inplace-write":
        forward += [f"{state}.mul_(2){BLAME}"]
    elif fault == "severed-graph":
        forward += [f"{loss} = {loss}.detach(){BLAME}"]
    elif fault == "growing-graph":
        setup += ["average = torch.zeros(4)"]
        forward += [f"average = 0.9 * average + head.bias.tanh(){BLAME}", f"{loss} = {loss} + average.square().sum()"]
        backward[0] = f"{loss}.backward(retain_graph=True)"
    elif fault == "held-graph":
        tail += [f"log.append({loss}){BLAME}"]
    elif fault == "needless-retain":
        backward[0] = f"{loss}.backward(retain_graph=True){BLAME}"
    elif fault == "untrained-parameter":
        held, made = "head.parameters()", BLAME
    elif fault == "starved-parameter":
        forward.insert(1, f"{state} = {state}.detach(){BLAME}")
    elif fault == "wasted-backward":
        setup += ["teacher = nn.Linear(4, 4).eval()"]
        forward += [f"goal = teacher(data){BLAME}", f"{loss} = {loss} + ({state} - goal).abs().mean()"]
    elif fault == "stale-gradient":
        clear, update = [], [update[0] + BLAME]
    body = [*clear, *forward, *backward, *update] if clear_first else [*forward, *backward, *update, *clear]
    lines = [*setup, f"optimizer = torch.optim.{optimizer}({held}, lr=0.01){made}", f"for step in range({steps}):"]
    lines += [f"    {line}" for line in (*body, f"print({loss}.item().hex())", *tail)]
    lines += [f"print([p.tolist() for p in {net}.parameters()], torch.rand(1).item())"]
    return "\n".join(["def main():", *(f"    {line}" for line in lines), "main()"] if in_function else lines) + "\n"


@seed(7)
@settings(max_examples=60, deadline=None, database=None)
@given(
    fault=st.one_of(st.none(), st.sampled_from(RULES), st.sampled_from(RULES[::-1])),
    depth=st.integers(1, 3),
    activation=st.sampled_from(["Tanh", "GELU", "Sigmoid"]),
    optimizer=st.sampled_from(["SGD", "Adam", "RMSprop"]),
    recurrent=st.booleans(),
    in_function=st.booleans(),
    clear_first=st.booleans(),
    clip=st.booleans(),
    steps=st.integers(20, 40),
    names=st.permutations(["a", "model", "h", "x2"]).map(lambda names: names[:3]),
)
def test_diagnosis_is_the_planted_fault_and_results_are_bit_identical(fault, **shape):
    with tempfile.TemporaryDirectory() as folder:
        project = Project(Path(folder)).write(build(fault, **shape))
        done, alone = project.report(), project.python("train.py")
        assert (done.status, done.out) == (alone.status, alone.out)
        assert done.places == ([(fault, project.line())] if fault else []), project.read() + done.err
