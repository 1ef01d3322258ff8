"""Algorithms 2 and 3 of the thesis: proposals from a normalising flow, and a curiosity bonus."""

import numpy as np
import torch
import zuko
from torch import Tensor, nn

from rayirl.cameo.archive import Archive
from rayirl.cameo.chains import MetropolisChains, Step
from rayirl.cameo.evaluator import PolicyEvaluator
from rayirl.cameo.metropolis import box_log_prior, normal
from rayirl.cameo.rollouts.outcomes import Outcomes
from rayirl.io.storage import State
from rayirl.nn.adam import Adam
from rayirl.nn.devices import seeded
from rayirl.nn.layers import MLP

LEARNING_RATE, KEPT_TRANSITIONS = 3e-3, 32


class Trainer:
    """A network and its optimiser, which are stored in the sampler's state between steps."""

    def __init__(self, module: nn.Module) -> None:
        self.module, self.adam = module, Adam(module.parameters())

    def update(self, loss: Tensor) -> None:
        """Take one gradient step, unless the loss is not finite."""
        if loss.isfinite():
            self.adam.minimize(loss, LEARNING_RATE)

    def state(self) -> State:
        weights = nn.utils.parameters_to_vector(self.adam.parameters).detach().numpy()
        return {"weights": weights, "adam": self.adam.state()}

    def restore(self, state: State) -> None:
        nn.utils.vector_to_parameters(torch.tensor(state["weights"]), self.adam.parameters)
        self.adam.restore(state["adam"])


class FlowChains(MetropolisChains):
    """After every `local_steps` random-walk steps, proposes independent samples of a RealNVP flow.

    The flow is fitted to the chains' states by maximum likelihood. The reverse KL of the thesis
    would need the gradient of the return.
    """

    def __init__(self, evaluator: PolicyEvaluator, count: int) -> None:
        super().__init__(evaluator, count)
        with seeded(0):
            self.trainers = {name: Trainer(module) for name, module in self.networks().items()}

    def networks(self) -> dict[str, nn.Module]:
        """Build the networks to train, each under its key in the sampler's state."""
        size = self.task.architecture.size
        return {"flow": zuko.flows.RealNVP(size, transforms=4, hidden_features=[32])}

    def step(self, state: State, archive: Archive, rng: np.random.Generator) -> Step:
        for name in self.trainers.keys() & state.keys():
            self.trainers[name].restore(state[name])
        step = super().step(state, archive, rng)
        flow = self.trainers["flow"]
        flow.update(-flow.module().log_prob(torch.tensor(state["thetas"])).mean())
        state |= {name: trainer.state() for name, trainer in self.trainers.items()}
        return step

    @torch.no_grad()
    def propose(self, state: State, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        if state["steps"] % (self.task.params.local_steps + 1):
            return super().propose(state, rng)
        flow, current = self.trainers["flow"].module(), state["thetas"]
        thetas = flow.transform.inv(torch.tensor(normal(current.shape, rng)))
        hastings = (flow.log_prob(torch.tensor(current)) - flow.log_prob(thetas)).numpy()
        return thetas.numpy(), box_log_prior(thetas.numpy()) - box_log_prior(current) + hastings


class CuriosityChains(FlowChains):
    """Scores a policy by mu * return + (1 - mu) * curiosity (equation 3.9 of the thesis).

    Curiosity is a forward model's error in predicting each next state, summed over an episode. A
    chain keeps some transitions of its episode, so that its bonus falls as the model learns.
    """

    def networks(self) -> dict[str, nn.Module]:
        size = self.task.architecture.encoding.features
        forward_model = MLP(size, (32,), size, layer_norm=False)
        return super().networks() | {"curiosity": forward_model}

    def evaluate(self, thetas: np.ndarray, rng: np.random.Generator) -> State:
        parts = []
        for batch, outcomes in self.evaluator.play(thetas, self.task.episodes, rng, traced=True):
            state = self.chain_state(batch, self.evaluator.summarise(batch, outcomes))
            parts.append(state | self._transitions(outcomes))
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    def improvement(self, proposed: State, current: State) -> np.ndarray:
        """Return the change in the mixed score, and train the forward model on the proposals."""
        errors = self._errors(proposed["transitions"])
        with torch.no_grad():
            before = self._errors(current["transitions"]).numpy() * current["lengths"]
        curiosity = errors.detach().numpy() * proposed["lengths"] - before
        self.trainers["curiosity"].update(errors.mean())
        # An error of 1 is worth one typical reward, which is a third of the default temperature.
        mu, reward_scale = self.task.params.return_weight, self.task.temperature / 3
        return mu * super().improvement(proposed, current) + (1 - mu) * reward_scale * curiosity

    def _transitions(self, outcomes: Outcomes) -> State:
        """Return evenly spaced (obs, next obs) pairs [C, kept, 2, width] of each first episode."""
        lengths, width = outcomes.lengths[:, 0], self.task.architecture.encoding.width
        steps = np.arange(KEPT_TRANSITIONS) * lengths[:, None] // KEPT_TRANSITIONS
        chains = np.arange(len(lengths))[:, None, None]
        pairs = outcomes.traces[chains, 0, steps[..., None] + [0, 1], :width]
        return {"transitions": pairs, "lengths": lengths}

    def _errors(self, transitions: np.ndarray) -> Tensor:
        """Return each chain's mean squared error [C] in predicting the next state's features."""
        architecture, rows = self.task.architecture, torch.tensor(transitions)
        numbers = architecture.encoding.numbers
        shift, scale = torch.tensor(architecture.scaling)
        features = rows.new_zeros(*rows.shape[:-1], architecture.encoding.features)
        features[..., :numbers] = ((rows - shift) * scale)[..., :numbers]
        ones = rows[..., numbers:].long() + torch.tensor(architecture.one_hot_offsets)
        obs, next_obs = features.scatter_(-1, ones, 1.0).unbind(2)
        return (self.trainers["curiosity"].module(obs) - next_obs).square().sum(-1).mean(-1)
