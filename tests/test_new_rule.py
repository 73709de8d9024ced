"""The manual's recipe for a rule, followed in a copy of the package: a folder and a line in the registry."""

import json
import re
import shutil
from pathlib import Path

import gradwhy

MANUAL = Path(__file__).parent.parent / "docs" / "development.md"
PROGRAM = """
net = nn.Linear(2, 1)
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
for step in range(30):
    optimizer.zero_grad()
    net(torch.ones(2)).square().sum().backward(create_graph=True)  # to blame
    optimizer.step()
"""


def test_the_example_of_the_manual_is_found_explained_and_repaired(project, tmp_path_factory):
    site = tmp_path_factory.mktemp("site")
    rules = shutil.copytree(gradwhy.__path__[0], site / "gradwhy") / "rules"
    (rules / "needless_create").mkdir()
    for name, text in re.findall(r"```python\n# (\w+\.py)\n(.*?)```", MANUAL.read_text("utf-8"), re.DOTALL):
        (rules / "needless_create" / name).write_text(text)
    (rules / "needless_create" / "__init__.py").touch()
    (rules / "needless_create" / "page.md").write_text("# needless-create\n\nOne sentence.\n")
    registry = rules / "registry.py"
    registry.write_text(registry.read_text().replace("NAMES = (", 'NAMES = (\n    "needless-create",'))

    env = {"PYTHONPATH": str(site)}
    reports = "--json", "out.json", "--sarif", "out.sarif", "--html", "out.html"
    done = project.write(PROGRAM).spawn("-m", "gradwhy", "fix", "--apply", *reports, "train.py", env=env)
    assert done.status == 0 and "create_graph" not in project.read(), done.err
    (finding,) = json.loads(project.read("out.json"))["findings"]
    assert (finding["rule"], finding["cause"]["line"]) == ("needless-create", project.line())
    assert "One sentence." in project.read("out.sarif") and "<svg" in project.read("out.html")
    assert "One sentence." in project.spawn("-m", "gradwhy", "explain", env=env).out
