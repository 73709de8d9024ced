"""The rules of release 0.1.0, and the `evidence` and `related` roles that it gave for each labelled program.

`released.json` is a record, not a snapshot: nothing writes it anew. Change an entry only to correct a wrong diagnosis.
"""

import json
from pathlib import Path

RULES = [
    *("carried-state", "accumulated-loss", "stale-precompute", "shared-graph", "growing-graph"),
    *("step-before-backward", "inplace-write", "severed-graph", "untrained-parameter", "starved-parameter"),
    *("stale-gradient", "held-graph", "needless-retain", "wasted-backward"),
]
RECORD = json.loads(Path(__file__).with_name("released.json").read_text())


def outline(value):
    """The value with each number replaced by its type's name, as measurements may change."""
    if type(value) in (int, float):
        return type(value).__name__
    if isinstance(value, list) and not all(isinstance(item, str) for item in value):
        items = [outline(item) for item in value]
        return [item for at, item in enumerate(items) if item not in items[:at]]
    return value


def claims(finding):
    """What programs that read the JSON rely on."""
    return {
        "rule": finding["rule"],
        "severity": finding["severity"],
        "related": sorted(
            {f"{place['role']} {Path(place['file']).name}:{place['line']}" for place in finding["related"]}
        ),
        "evidence": {key: outline(value) for key, value in finding["evidence"].items()},
    }


def _missing(old, new):
    lost = [f"severity {old['severity']}"] * (old["severity"] != new["severity"])
    lost += [f"role {role}" for role in old["related"] if role not in new["related"]]
    return lost + [f"evidence {item}" for item in old["evidence"].items() if item not in new["evidence"].items()]


def lost(verb, case, findings):
    """What the release said about a case, and these findings no longer say."""
    gone = []
    for old in RECORD[verb].get(case, []):
        gaps = [_missing(old, claims(finding)) for finding in findings if finding["rule"] == old["rule"]]
        gone += [f"{old['rule']}: {gap}" for gap in min(gaps, key=len, default=["the finding"])]
    return gone
