"""The policy that LeRobot's commands train and run."""

from pathlib import Path
from typing import Any

import torch
from lerobot.configs.train import TrainPipelineConfig
from lerobot.policies.pretrained import PreTrainedPolicy
from lerobot.robots import make_robot_from_config
from lerobot.rollout import RolloutConfig
from torch import Tensor

from lerobot_policy_pidm.command import running
from lerobot_policy_pidm.configuration_pidm import PIDMConfig
from lerobot_policy_pidm.learning import learn, skip_updates
from lerobot_policy_pidm.wiring import Wiring
from pidm_agents import Agent, Controller, load_agent

WEIGHTS = "model.safetensors"  # a pidm checkpoint, under the name that LeRobot uploads and downloads
FASTER = 1.1  # times the demonstrations' rate: the fastest that it may run


class PIDMPolicy(PreTrainedPolicy):
    """Learns as it is made, from `dataset_meta`. Each row of a batch is run by a `Controller`."""

    config_class = PIDMConfig
    name = "pidm"
    agent: Agent[Any]

    def __init__(self, config: PIDMConfig, dataset_meta: Any = None, **_: Any) -> None:
        super().__init__(config)
        self.unused = torch.nn.Parameter(torch.zeros(1))  # LeRobot's optimiser needs one
        self.controllers: list[Controller] = []
        if config.pretrained_path:
            if running(TrainPipelineConfig):
                raise ValueError(
                    "PIDM is not fine-tuned or resumed, as it learns anew in seconds; add the episodes to "
                    "the dataset, and train with --policy.type=pidm"
                )
        elif config.checkpoint:
            self._take(load_agent(Path(config.checkpoint).expanduser()))
        elif dataset_meta is not None:
            self._take(learn(config, dataset_meta))
        else:
            raise ValueError(
                "there is no policy to run; give --policy.path=OUTPUT/checkpoints/last/pretrained_model from "
                "lerobot-train, or --policy.type=pidm --policy.checkpoint=agent.pidm from `pidm train`"
            )
        skip_updates()

    @classmethod
    def from_pretrained(cls, pretrained_name_or_path: Any, *, config: Any = None, **arguments: Any) -> Any:
        """A folder or a Hub id; or, with none, the `config`'s ``checkpoint``."""
        if pretrained_name_or_path is None:
            return cls(config)
        config = config or PIDMConfig.from_pretrained(pretrained_name_or_path, **arguments)
        config.pretrained_path = pretrained_name_or_path
        return super().from_pretrained(pretrained_name_or_path, config=config, **arguments)

    @classmethod
    def _load_as_safetensor(cls, model: Any, model_file: str, map_location: str, strict: bool) -> Any:
        model._take(load_agent(model_file))
        return model

    def _save_pretrained(self, save_directory: Path, state_dict: Any = None) -> None:
        self.config._save_pretrained(save_directory)
        self.agent.save(save_directory / WEIGHTS)

    def _take(self, agent: Agent[Any]) -> None:
        """Under ``lerobot-rollout``, check the robot now, before it is connected."""
        self.agent, self.wiring = agent, Wiring(agent, self.config.state_names)
        self.controllers = [Controller(agent, self.config.tries)]
        if command := running(RolloutConfig):
            if self.config.fps and command.fps > FASTER * self.config.fps:
                raise ValueError(
                    f"this policy learned at {self.config.fps:g} steps a second, so at {command.fps:g} the "
                    f"arm would move too fast; pass --fps={self.config.fps:g}"
                )
            self.wiring.connect(make_robot_from_config(command.robot), command.rename_map)

    def reset(self) -> None:
        """Start new runs, from wherever the arms are."""
        for controller in self.controllers:
            controller.reset()

    def select_action(self, batch: dict[str, Any], **_: Any) -> Tensor:
        """(batch, width) actions. Whenever it comes to hold still, the log says why."""
        rows = self.wiring.observations(batch)
        self.controllers += [Controller(self.agent, self.config.tries) for _ in rows[len(self.controllers) :]]
        return self.wiring.actions([own.act(row) for own, row in zip(self.controllers, rows, strict=False)])

    def predict_action_chunk(self, batch: dict[str, Any], **_: Any) -> Tensor:
        """A chunk of one action, as it looks again at each step."""
        return self.select_action(batch)[:, None]

    def forward(self, batch: dict[str, Any]) -> tuple[Tensor, dict[str, float]]:
        """A loss of zero, since it has learned already."""
        return 0 * self.unused.sum(), {}

    def get_optim_params(self) -> Any:
        """Nothing that it acts by."""
        return [self.unused]
