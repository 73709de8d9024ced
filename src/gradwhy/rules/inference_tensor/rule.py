"""A tensor that was made in inference mode, and that training then saves or writes."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from gradwhy.model.evidence import Aftermath, Evidence, Figure, Occurrence, labelled
from gradwhy.model.findings import Finding
from gradwhy.model.proofs import InferenceUsed, Proof
from gradwhy.model.words import in_step, quoted
from gradwhy.queries.offenders import seen_from
from gradwhy.queries.proven import occurrence_at, stored_at
from gradwhy.queries.run import Queries
from gradwhy.rules.base import Observed, Rule
from gradwhy.rules.inference_tensor.origins import making_of
from gradwhy.source.workspace import Workspace
from gradwhy.trace.events import Crash, Event
from gradwhy.trace.places import Frame


class FromInference(Evidence):
    used: Occurrence
    is_saved: bool  # else it is written, or its flag is set
    variable: str | None
    operand: Frame | None = None  # in the failing expression
    made: Occurrence | None = None
    mode: Occurrence | None = None
    alive: tuple[str, ...] = ()  # the variables that hold such tensors, where none could be tied to the error


class InferenceTensor(Rule[FromInference]):
    name = "inference-tensor"
    explains = frozenset({"inference"})
    aftermath = frozenset({Aftermath.LEFT_BY_BAD_EDITS})
    figure = Figure((("source", "use", "unfit for autograd"),))

    def observe(self, event: Event, run: Queries) -> Observed[FromInference]:
        if not isinstance(event, Crash):
            return
        used, is_saved = Occurrence.at(event.site, event.step), "saved" in event.message
        place = making_of(run.source, event.site, event.holders)
        if place is None:
            alive = dict.fromkeys(holder.variable for holder in seen_from(event.holders, used.frame))
            yield FromInference(used, is_saved, None, alive=tuple(alive)[:4])
            return
        named = place.store.variable if place.store else place.operand
        yield FromInference(
            used,
            is_saved,
            ast.unparse(named) if isinstance(named, ast.Name | ast.Attribute) else None,
            run.source.file(used.frame.file).frame_of(place.operand),
            Occurrence(place.file.frame_of(place.made)),
            Occurrence(place.file.frame_of(place.mode)) if place.mode else None,
        )

    def proved(self, proof: Proof, source: Workspace) -> Iterator[FromInference]:
        if isinstance(proof, InferenceUsed):
            used, made, mode = (occurrence_at(source, point) for point in (proof.used, proof.made, proof.mode))
            is_a_framework_s = "inference_mode" not in ast.unparse(proof.mode.node)
            stored = proof.carrier and stored_at(source, proof.carrier)
            variable = proof.carrier and proof.carrier.variable
            yield FromInference(
                used, proof.is_saved, variable, None, stored or made, None if is_a_framework_s else mode
            )

    def describe(self, evidence: FromInference, source: Workspace) -> Finding:
        used, deed = evidence.used, "saved for a backward pass" if evidence.is_saved else "changed outside it"
        message = f"{quoted(evidence.variable)} was made in inference mode, so it cannot be {deed}"
        finding = Finding(
            self.name, "error", message, (evidence.mode or evidence.made or used).frame, evidence.variable
        )
        finding.labels = [
            *labelled(evidence.mode, "mode", "what is computed under this stays unfit for autograd"),
            *labelled(evidence.made, "source", "made here" if evidence.mode else "kept here"),
            used.label("use", f"{'saves' if evidence.is_saved else 'changes'} it{in_step(used.step)}"),
        ]
        if evidence.made is None:
            finding.notes.append("where it was made could not be found")
            names = ", ".join(map(quoted, evidence.alive))
            finding.notes += [f"tensors of inference mode are in {names}"] * bool(names)
        elif evidence.mode is None:
            finding.notes.append(
                f"{quoted(evidence.variable)} holds a tensor of that mode, so a caller had entered it;"
                " Lightning does so to validate, test and predict"
            )
        return finding


RULE = InferenceTensor
