"""Tells which of a DDP model's outputs the loss used, and which parameters hang off the others.

Nothing is hooked into the graph and nothing of it is kept alive, since either would cost the job time or memory. A
forward only notes the keys of its outputs' edges. The graph is walked when the outputs take a shape not seen before,
and after a backward that left DDP short of gradients. An output that the program has dropped by then is judged by the
walk of an earlier step.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from _whyhang_graph import Autograd, Edge, Tensor, parameters_behind, reached_from
from _whyhang_outputs import WHOLE_OUTPUT, Output, Place, as_output, find_outputs, is_hidden

UNKNOWN, IN_LOSS, LEFT_OUT = range(3)  # trace::OutputUse
FROZEN, REPLACED, BYPASSES_OUTPUTS, RETURNED = 1, 2, 4, 8  # trace::ParameterFacts
MOST_SHAPES = 16
MOST_FORWARDS_IN_ONE_LOSS = 8


class OutputReport(NamedTuple):
    path: str
    hidden_in: str
    sealed_in: str
    use: int
    parameters: list[int]


class Answer(NamedTuple):
    wants_review: bool  # after the next backward, even if DDP finishes
    outputs: Sequence[OutputReport] = ()
    fed: Sequence[int] = ()  # parameters that were reported without a gradient and now have one
    facts: Sequence[int] = ()  # for each parameter, if they were looked at


Shape = tuple[object, ...]  # each output's place and kind of node


class Tracker:
    def __init__(self, autograd: Autograd, parameters: Sequence[Tensor]) -> None:
        self.autograd = autograd
        self.parameters = list(parameters)
        self.index_of = {autograd.identity_of(parameter): index for index, parameter in enumerate(parameters)}
        self.forwards: list[list[Output]] = []
        self.in_loss: set[Place] = set()
        self.shapes: set[Shape] = set()
        self.kinds_of_whole_output: set[str] = set()  # the shapes of a single tensor
        self.behind: dict[Place, set[int]] = defaultdict(set)
        self.has_new_shape = False
        self.starving: set[int] = set()
        self.returned: set[int] = set()

    def after_forward(self, output: object, joins_earlier_forwards: bool, static_graph: bool) -> Answer | None:
        if not joins_earlier_forwards:
            self.forwards.clear()
            self.in_loss.clear()
        found = find_outputs(self.autograd, output, static_graph)
        self.forwards.append(found)
        del self.forwards[:-MOST_FORWARDS_IN_ONE_LOSS]
        shape: Shape = ()
        for place, _, _, kind in found:
            shape += (place, kind)
        if shape in self.shapes or len(self.shapes) >= MOST_SHAPES:
            return None
        self.shapes.add(shape)
        self.kinds_of_whole_output.update(kind for place, _, _, kind in found if place == WHOLE_OUTPUT)
        return self.survey(found)

    def survey(self, found: Sequence[Output]) -> Answer:
        """Remembers what is behind each output, and reports the hidden ones."""
        self.has_new_shape = True
        alive = [(place, tensor) for place, _, reference, _ in found if (tensor := reference()) is not None]
        tensors = [tensor for _, tensor in alive]
        self.returned.update(
            self.index_of[own] for own in map(self.autograd.identity_of, tensors) if own in self.index_of
        )
        hidden = []
        for (place, _), behind in zip(alive, parameters_behind(self.autograd, tensors, self.index_of)):
            self.behind[place] |= behind
            if is_hidden(place):
                hidden.append(OutputReport(*place, UNKNOWN, sorted(behind)))
        return Answer(
            True, hidden, facts=[RETURNED * (index in self.returned) for index in range(len(self.parameters))]
        )

    def after_backward(self, roots: Sequence[Edge], finished: bool, model: object | None) -> Answer | None:
        """`model` is none once its wrapper is gone."""
        if finished:
            return self.after_finished_backward(roots)
        return None if model is None else self.after_unfinished_backward(roots, model)

    def after_unfinished_backward(self, roots: Sequence[Edge], model: object) -> Answer:
        present = set(map(self.autograd.identity_of, self.autograd.stored_parameters(model)))
        bypassing = self.bypassing_outputs(roots)
        facts = [
            FROZEN * (not self.autograd.takes_gradient(parameter))
            | REPLACED * (self.autograd.identity_of(parameter) not in present)
            | BYPASSES_OUTPUTS * (index in bypassing)
            | RETURNED * (index in self.returned)
            for index, parameter in enumerate(self.parameters)
        ]
        outputs = [
            output._replace(parameters=[index for index in output.parameters if not facts[index] & (FROZEN | REPLACED)])
            for output in self.review(roots)
        ]
        return Answer(self.has_new_shape or bool(self.starving), outputs, facts=facts)

    def bypassing_outputs(self, roots: Sequence[Edge]) -> set[int]:
        """The parameters in the loss that find_unused_parameters would miss, since it starts from the last outputs."""
        if not self.forwards:  # Lightning's manual_backward starts the search from the loss itself
            return set()
        edges, reached = reached_from(self.autograd, roots, self.index_of)
        searched = [(place, key) for place, key, _, _ in self.forwards[-1] if not is_hidden(place)]
        _, found = reached_from(self.autograd, [edges[key] for _, key in searched if key in edges], self.index_of)
        return reached.difference(found, *(self.behind[place] for place, key in searched if key not in edges))

    def after_finished_backward(self, roots: Sequence[Edge]) -> Answer:
        fed = [index for index in self.starving if self.parameters[index].grad is not None]
        self.starving.difference_update(fed)
        outputs = []
        if self.has_new_shape:
            self.has_new_shape = False
            # An optimizer that runs within backward clears every gradient, and then None tells nothing.
            telling = any(parameter.grad is not None for parameter in self.parameters)
            for output in self.review(roots):
                starving = [index for index in output.parameters if telling and self.parameters[index].grad is None]
                self.starving.update(starving)
                outputs.append(output._replace(parameters=starving))
        return Answer(bool(self.starving), outputs, fed)

    def review(self, roots: Sequence[Edge]) -> list[OutputReport]:
        if not roots:
            return []
        edges, reached = reached_from(self.autograd, roots, self.index_of)
        # An earlier forward that has no part in this loss was for something else, such as an evaluation.
        forwards = [forward for forward in self.forwards if any(key in edges for _, key, _, _ in forward)]
        returned = [output for forward in forwards or self.forwards[-1:] for output in forward]
        self.in_loss.update(place for place, key, _, _ in returned if key in edges)
        left_out = [(place, tensor()) for place, _, tensor, _ in returned if place not in self.in_loss]
        alive = [
            (place, tensor)
            for place, tensor in left_out
            if tensor is not None and as_output(self.autograd, place, tensor)
        ]

        own: dict[Place, set[int]] = defaultdict(set)
        for (place, _), behind in zip(
            alive, parameters_behind(self.autograd, [tensor for _, tensor in alive], self.index_of)
        ):
            own[place] |= behind
        # An earlier step's graph may have had layers that this one skipped, so it only speaks for what is not shared.
        shared = set().union(*(self.behind[place] for place in self.in_loss))
        for place in {place for place, _ in left_out} - own.keys():
            own[place] = self.behind[place] - shared
        return [
            OutputReport(*place, IN_LOSS if place in self.in_loss else LEFT_OUT, sorted(own[place] - reached))
            for place in dict.fromkeys(place for place, *_ in returned)
        ]
