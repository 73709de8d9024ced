"""A trial pins the draws of the program's `SystemRandom`, and no other use of the system's randomness."""

import json
import os

import pytest
from support.programs import FINITE, REPAIR

PIN = "from gradwhy.launch.seeds import Seeds\nseeds = Seeds([])\nseeds.pin()\n"
DRAWS = """
import json, os, random, secrets, tempfile, uuid
import library
class Dice(random.SystemRandom):
    pass
own = random.SystemRandom()
pinned = [own.random(), own.randrange(2**80), own.randbytes(9).hex(), own.sample(range(99), 9), own.gauss(0, 1)]
pinned += [Dice(0).random(), Dice(0).random(), random.SystemRandom().getrandbits(k=64)]
assert len(set(map(str, pinned))) == len(pinned) and not seeds.chosen
free = [secrets.token_hex(), secrets.randbits(64), secrets.randbelow(2**64), os.urandom(8).hex(), uuid.uuid4().hex]
print(json.dumps([pinned, [*free, tempfile.mktemp(), library.nonce()]]))
"""


def test_only_the_programs_own_generators_repeat(project):
    (project.folder / "site-packages").mkdir()
    project.write("import random\nnonce = lambda: random.SystemRandom().random()", "site-packages/library.py", "")
    project.write(DRAWS, prelude=PIN)
    first, second = (project.spawn("train.py", env={"PYTHONPATH": "site-packages"}) for _ in range(2))
    assert first.status == 0, first.err
    (pinned, free), (pinned_again, free_again) = json.loads(first.out), json.loads(second.out)
    assert pinned == pinned_again
    assert [one for one, other in zip(free, free_again, strict=True) if one == other] == []


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")
def test_forked_workers_repeat_but_differ_from_each_other(project):
    source = """
        import os, random
        own = random.SystemRandom()
        for _ in range(3):
            if not os.fork():
                print(own.random(), flush=True)
                os._exit(0)
            os.wait()
        print(own.random())
    """
    first, second = (project.write(source, prelude=PIN).spawn("train.py").out.split() for _ in range(2))
    assert (first, len(set(first))) == (second, 4)


def test_a_program_that_draws_from_it_is_repaired(project):
    project.write("import random\nown = random.SystemRandom()" + FINITE.replace(".mean()", ".mean() + own.random()"))
    done = project.gradwhy("fix", "train.py")
    assert (done.status, "+" + REPAIR in done.out) == (0, True), done.err
