"""Self-training: in a few rounds the network labels the unlabelled scans, to learn from them."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from scanfit import ranks
from scanfit.clock import Clock
from scanfit.dataset.study import Study
from scanfit.engine.checkpoint import State
from scanfit.learners.network import NetworkLearner
from scanfit.model.member import Member
from scanfit.progress import bar
from scanfit.recipe.recipe import Recipe

#: The shares of the schedule at which the scans are labelled anew.
_ROUNDS = (0.2, 0.45, 0.7)
#: The share of the time that one round may take.
_ROUND_SHARE = 0.07


@dataclass
class SelfTraining:
    """Each round goes on through the scans where the last one stopped. `drafted` counts those that
    the network last learnt from."""

    learner: NetworkLearner
    drafted: int = 0

    def train(self, member: Member, study: Study, name: str, recipe: Recipe, clock: Clock) -> State:
        learner, feed = self.learner, self.learner.setup.feed
        rows = np.random.default_rng(learner.setup.seed).permutation(
            study.splits.rows("unlabelled")
        )
        if not (len(rows) and (label := learner.setup.task.drafter(member, study, feed))):
            return learner.train(member, study, name, recipe, clock)
        whole, state = clock.left, learner.train(member, study, name, recipe, clock, _ROUNDS[0])
        try:
            for until in (*_ROUNDS[1:], 1.0):
                if state.progress >= until:
                    continue  # a resumed run is past this round
                seconds = _ROUND_SHARE * whole if learner.timed else np.inf
                drafts = _drafts(label, rows, Clock(seconds, started=Clock.now()))
                rows = np.roll(rows, -len(drafts))
                kept = (feed.drafts | drafts).items()
                feed.set_drafts({row: draft for row, draft in kept if draft})
                self.drafted = len(feed.drafts)
                rest = clock.part(1 / (1 - state.progress)) if learner.timed else clock
                state = learner.train(member, study, name, recipe, rest, until)
        finally:
            feed.set_drafts({})
        return state


def _drafts(
    label: Callable[[int], list[np.ndarray]], rows: np.ndarray, clock: Clock
) -> dict[int, list[np.ndarray]]:
    """As many as the clock allows. A scan that got no plausible label has an empty list."""
    own = []
    with bar("labelling") as show:
        for row in ranks.own_share(rows.tolist()):
            own.append((row, label(row)))
            show(max(len(own) * ranks.count() / len(rows), clock.elapsed / clock.budget))
            if clock.left < 0:
                break
    return {row: draft for share in ranks.gathered(own) for row, draft in share}
