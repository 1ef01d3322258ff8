"""Algorithms 2 and 3 of the thesis: proposals from a learnt flow, and a bonus for surprise."""

import numpy as np
import torch
import zuko
from torch import Tensor, nn

from rayirl.cameo import metropolis
from rayirl.cameo.archive import Archive
from rayirl.cameo.chains import Chains, Step
from rayirl.cameo.judge import Judge
from rayirl.cameo.rollouts.outcomes import Outcomes
from rayirl.io.storage import State
from rayirl.nn.adam import Adam
from rayirl.nn.weights import seeded

LEARNING_RATE, KEPT_TRANSITIONS = 3e-3, 32


class Learnt:
    """A network and its optimiser, which live in a sampler's state between steps."""

    def __init__(self, module: nn.Module) -> None:
        self.module, self.adam = module, Adam(module.parameters())

    def fit(self, loss: Tensor) -> None:
        if loss.isfinite():
            self.adam.step(torch.autograd.grad(loss, self.adam.parameters), LEARNING_RATE)

    def state(self) -> State:
        weights = nn.utils.parameters_to_vector(self.adam.parameters).detach().numpy()
        return {"weights": weights, "adam": self.adam.state()}

    def restore(self, state: State) -> None:
        nn.utils.vector_to_parameters(torch.tensor(state["weights"]), self.adam.parameters)
        self.adam.restore(state["adam"])


class FlowChains(Chains):
    """Every few steps the chains propose independent draws from a RealNVP flow.

    The flow is fitted to the chains' states by maximum likelihood. The printed reverse KL would
    need the gradient of the return.
    """

    def __init__(self, judge: Judge, count: int) -> None:
        super().__init__(judge, count)
        with seeded(0):
            self.learnt = {name: Learnt(module) for name, module in self.networks().items()}

    def networks(self) -> dict[str, nn.Module]:
        size = self.task.architecture.size
        return {"flow": zuko.flows.RealNVP(size, transforms=4, hidden_features=[32])}

    def step(self, state: State, archive: Archive, rng: np.random.Generator) -> Step:
        for name in self.learnt.keys() & state.keys():
            self.learnt[name].restore(state[name])
        step = super().step(state, archive, rng)
        flow = self.learnt["flow"]
        flow.fit(-flow.module().log_prob(torch.tensor(state["thetas"])).mean())
        state |= {name: learnt.state() for name, learnt in self.learnt.items()}
        return step

    @torch.no_grad()
    def propose(self, state: State, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        if state["steps"] % (self.task.params.local_steps + 1):
            return super().propose(state, rng)
        flow, held = self.learnt["flow"].module(), state["thetas"]
        thetas = flow.transform.inv(torch.tensor(metropolis.normal(held.shape, rng)))
        reverse = (flow.log_prob(torch.tensor(held)) - flow.log_prob(thetas)).numpy()
        prior = metropolis.walled_log_prior
        return thetas.numpy(), prior(thetas.numpy()) - prior(held) + reverse


class CuriousChains(FlowChains):
    """Scores mu * return + (1 - mu) * surprise (eq. 3.9).

    Surprise is the summed error in predicting each next state.
    A chain keeps some transitions of its episode, so that its surprise fades as the model learns.
    """

    def networks(self) -> dict[str, nn.Module]:
        size = self.task.architecture.encoding.features
        model = nn.Sequential(nn.Linear(size, 32), nn.ReLU(), nn.Linear(32, size))
        return super().networks() | {"curiosity": model}

    def evaluate(self, thetas: np.ndarray, rng: np.random.Generator) -> State:
        parts = [
            self.kept(some, self.judge.scored(some, outcomes)) | self._transitions(outcomes)
            for some, outcomes in self.judge.play(thetas, self.task.episodes, rng, traced=True)
        ]
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    def gain(self, proposed: State, held: State) -> np.ndarray:
        errors = self._errors(proposed["transitions"])
        with torch.no_grad():
            before = self._errors(held["transitions"]).numpy() * held["lengths"]
        surprise = errors.detach().numpy() * proposed["lengths"] - before
        self.learnt["curiosity"].fit(errors.mean())
        # An error of 1 is worth one typical reward, which is a third of the default temperature.
        mu, unit = self.task.params.return_weight, self.task.temperature / 3
        return mu * super().gain(proposed, held) + (1 - mu) * unit * surprise

    def _transitions(self, outcomes: Outcomes) -> State:
        """[C, kept, 2, width], spread evenly over each policy's first episode."""
        lengths, width = outcomes.lengths[:, 0], self.task.architecture.encoding.width
        steps = np.arange(KEPT_TRANSITIONS) * lengths[:, None] // KEPT_TRANSITIONS
        chains = np.arange(len(lengths))[:, None, None]
        pairs = outcomes.traces[chains, 0, steps[..., None] + [0, 1], :width]
        return {"transitions": pairs, "lengths": lengths}

    def _errors(self, transitions: np.ndarray) -> Tensor:
        """[C], the mean squared distance between the predicted and the true next state."""
        architecture, rows = self.task.architecture, torch.tensor(transitions)
        numbers, (shift, gain) = architecture.encoding.numbers, torch.tensor(architecture.scaling)
        features = rows.new_zeros(*rows.shape[:-1], architecture.encoding.features)
        features[..., :numbers] = ((rows - shift) * gain)[..., :numbers]
        features.scatter_(
            -1, rows[..., numbers:].long() + torch.tensor(architecture.first_ones), 1.0
        )
        now, later = features.unbind(2)
        return (self.learnt["curiosity"].module(now) - later).square().sum(-1).mean(-1)
