"""Behaviour cloning, trained by the `imitation` library on the networks and scaling that PIDM uses."""

from collections.abc import Mapping
from typing import Any, ClassVar

import torch

from pidm_agents.baselines.cloning import Batches, CloningPolicy, cloning_trainer
from pidm_agents.core.agent import Agent
from pidm_agents.data.dataset import Dataset
from pidm_agents.nn.settings import CONTEXT_NETWORK, PAPER_NETWORK, TOUR_NETWORK, NetworkSettings
from pidm_agents.nn.training import Monitor
from pidm_agents.preprocess.actions import ActionHead
from pidm_agents.preprocess.features import Features
from pidm_envs.extras import require


class BC(Agent[NetworkSettings]):
    """Regresses the action on the state. Training needs the imitation library; loading does not."""

    settings_class = NetworkSettings
    policy: CloningPolicy
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "paper": {
            **PAPER_NETWORK,
            "learning_rate": 1e-4,
            "final_learning_rate": 1e-6,
            "decay_fraction": 0.5,
            "max_grad_norm": 1.0,
        },
        "paper-context": CONTEXT_NETWORK,
        "paper-tour": {**TOUR_NETWORK, "learning_rate": 1e-4},
    }

    @classmethod
    def check_installed(cls) -> None:
        require("imitation.algorithms.bc", "imitation", "BC")

    def build_policy(self, features: Features, actions: ActionHead) -> CloningPolicy:
        return CloningPolicy(features, actions, self.settings)

    def fit(self, dataset: Dataset, monitor: Monitor) -> None:
        states, targets = self.policy.read(dataset)
        acted = torch.from_numpy(dataset.acted)
        trainer = cloning_trainer(self, monitor.updates, lambda loss: monitor.losses.update(loss=loss))
        trainer.set_demonstrations(Batches(states[acted], targets[acted], self.settings.batch_size))
        trainer.train(n_batches=monitor.updates, on_batch_end=monitor.update, progress_bar=False)
