"""Train a privileged expert for a robot with Stable-Baselines3's PPO.

The paper uses SAC, whose updates cost a CPU many times more than the simulation does. PPO's cost less.
"""

import math
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.running_mean_std import RunningMeanStd
from stable_baselines3.common.vec_env import DummyVecEnv
from tqdm import tqdm

from pidm_agents.base.settings import Checked, positive
from pidm_agents.data.files import check_target
from pidm_agents.data.tasks import make_env
from pidm_agents.experts.trained import EXPERT, TrainedExpert
from pidm_agents.io.tensor_file import TensorFormat
from pidm_envs.contracts import PRIVILEGED
from pidm_envs.locomotion.env import ContextualLocomotion
from pidm_envs.locomotion.simulator import PITCH_COLUMN

ENVIRONMENTS = 24
ROLLOUT_STEPS = 128
#: Environment steps between two updates of the policy.
ROUND_STEPS = ENVIRONMENTS * ROLLOUT_STEPS
EPISODE_STEPS = 400
GAMMA = 0.97
SAVE_EVERY_ROUNDS = 10
_CHECKPOINT = TensorFormat("expert checkpoint", 1, "`pidm expert train`")


@dataclass(frozen=True)
class TrainingSettings(Checked):
    """What a run may vary."""

    #: Environment steps in all, those before a resumption included. Rounded up to whole rounds.
    steps: int = positive(2_400_000)
    learning_rate: float = positive(4e-4)
    #: The share of `steps`, at their end, over which the learning rate falls linearly to zero.
    decay: float = 0.5
    #: Passes over each round's data.
    epochs: int = positive(6)
    #: The standard deviation of the exploration noise in a new run. PPO then adapts it.
    noise: float = positive(0.5)
    #: The weight of PPO's entropy bonus, which holds that noise up.
    entropy: float = 0.005
    #: Charged each step for every squared radian of pitch. It steers a robot away from lunging gaits.
    tilt_cost: float = 0.0
    #: The lowest and highest target to practise, if not the task's whole range.
    targets: tuple[float, float] | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, most in (("decay", 1), ("entropy", 1), ("seed", 2**32 - 1)):
            if getattr(self, name) > most:
                raise ValueError(f"{name} must be from 0 to {most}, not {getattr(self, name)}.")

    def rate_at(self, done: float) -> float:
        """The learning rate when this share of the steps is done."""
        return self.learning_rate * (1.0 if 1 - done >= self.decay else (1 - done) / self.decay)


def shaped_reward(reward: float, pitch: float, info: Mapping[str, Any], tilt_cost: float) -> float:
    """The reward that training sees. It discourages stumbling and tilting, and a fall ends the episode.

    A fall costs what lying still like that for ever would, so it is never a way out of a hard target.
    The offset of 0.5 and the scale keep the values that the critic must learn near zero.
    """
    shaped = reward - info["stumbled"] - tilt_cost * pitch**2 - 0.5
    if info["fallen"]:
        shaped -= (info[PRIVILEGED] + tilt_cost + 0.5) / (1 - GAMMA)
    return 0.05 * shaped


def checkpoint_path(out: Path) -> Path:
    """Where the run that writes the expert `out` keeps what it needs to resume."""
    return out.with_name(f"{out.name}.checkpoint")


def train_expert(
    env_id: str,
    out: str | Path,
    settings: TrainingSettings,
    *,
    env_options: Mapping[str, Any] | None = None,
    command: str = "",
    progress_bar: bool = False,
) -> TrainedExpert:
    """Train an expert and write it to `out`, or resume the run that was writing there.

    The expert and a checkpoint are written every `SAVE_EVERY_ROUNDS` rounds. A resumed run keeps the
    networks, the optimiser and the input scaling, and starts new episodes. `command` is stored in the file.
    """
    out = Path(out).expanduser()
    check_target(out, EXPERT.kind)
    with closing(_make_robots(env_id, env_options or {})) as envs:
        run = _Run(envs, settings)
        if checkpoint_path(out).exists():
            run.restore(checkpoint_path(out))
        elif out.exists():
            raise ValueError(f"{out} exists and has no checkpoint to resume from: choose another path.")
        if run.steps < settings.steps and command not in run.commands[-1:]:
            run.commands.append(command)
        run.start_episodes()
        run.save(out)
        total = max(run.steps, math.ceil(settings.steps / ROUND_STEPS) * ROUND_STEPS)
        with tqdm(total=total, initial=run.steps, unit="step", disable=not progress_bar) as bar:
            while run.steps < total:
                reward = run.train_round(settings.rate_at(run.steps / total))
                bar.set_postfix(reward=f"{reward:.3f}", refresh=False)
                bar.update(ROUND_STEPS)
                if run.steps == total or run.steps % (SAVE_EVERY_ROUNDS * ROUND_STEPS) == 0:
                    run.save(out)
        return run.expert()


def _make_robots(env_id: str, options: Mapping[str, Any]) -> DummyVecEnv:
    """Bare environments that show the context. Training sets its own time limit."""
    with make_env(env_id, **options) as env:
        if not isinstance(env.unwrapped, ContextualLocomotion):
            robots = "PIDM-ContextualCheetah-v0 or PIDM-ContextualAnt-v0"
            raise ValueError(f"An expert cannot be trained for {env_id}: use {robots}.")
    shown = {**options, "show_context": True}
    return DummyVecEnv([lambda: make_env(env_id, **shown).unwrapped] * ENVIRONMENTS)


class _Run:
    """A PPO model, and its translation to and from plain tensors."""

    def __init__(self, envs: DummyVecEnv, settings: TrainingSettings) -> None:
        self.settings = settings
        self.robots = envs.envs
        most = self.robots[0].get_wrapper_attr("max_target")
        if settings.targets and not 0 <= settings.targets[0] <= settings.targets[1] <= most:
            raise ValueError(f"targets must be a low and a high from 0 to {most:g}, not {settings.targets}.")
        self.task: str = self.robots[0].get_wrapper_attr("task")
        self.commands: list[str] = []
        self.moments = RunningMeanStd(shape=envs.observation_space.shape or ())
        self.model = PPO(
            "MlpPolicy",
            envs,
            n_steps=ROLLOUT_STEPS,
            batch_size=512,
            n_epochs=settings.epochs,
            ent_coef=settings.entropy,
            gamma=GAMMA,
            gae_lambda=0.9,
            policy_kwargs={
                "net_arch": [128, 128],
                "log_std_init": math.log(settings.noise),
                "optimizer_kwargs": {"eps": 1e-5, "fused": True},
            },
            seed=settings.seed,
            device="cpu",
        )
        self.model.set_logger(Logger(None, []))

    @property
    def steps(self) -> int:
        return self.model.num_timesteps

    def start_episodes(self) -> None:
        """Seed the run, differently at each resumption, and reset the robots."""
        self.rng = np.random.default_rng([self.settings.seed, self.steps])
        self.model.set_random_seed(int(self.rng.integers(2**31)))
        self.latest = [self._reset(robot, int(self.rng.integers(2**31))) for robot in self.robots]
        # First episodes of unequal lengths keep the robots out of step with each other.
        self.steps_left = self.rng.integers(1, EPISODE_STEPS + 1, ENVIRONMENTS).tolist()

    def _reset(self, robot: gym.Env, seed: int | None = None) -> np.ndarray:
        targets = self.settings.targets
        return robot.reset(seed=seed, options={"context": self.rng.uniform(*targets) if targets else None})[0]

    def train_round(self, learning_rate: float) -> float:
        """Collect one round and learn from it. Returns its mean reward."""
        reward = self._fill_buffer()
        self.model.lr_schedule = lambda _: learning_rate
        self.model.train()
        self.model.num_timesteps += ROUND_STEPS
        return reward

    @torch.no_grad()
    def _fill_buffer(self) -> float:
        """Do the work of ``PPO.collect_rollouts``, but robot by robot and acting through NumPy.

        Stepping many worlds in turn drives each out of the processor's cache, and halves their speed.
        """
        policy, buffer, expert = self.model.policy, self.model.rollout_buffer, self.expert()
        buffer.reset()  # Its arrays are (ROLLOUT_STEPS, ENVIRONMENTS, ...).
        buffer.actions[:] = self.rng.standard_normal(buffer.actions.shape) * policy.log_std.exp().numpy()
        seen = np.empty_like(buffer.observations)
        ended = np.zeros(buffer.rewards.shape, dtype=bool)
        total_reward = 0.0

        def values(observations: Any) -> torch.Tensor:
            return policy.predict_values(torch.from_numpy(expert.standardise(np.array(observations))))

        for i, robot in enumerate(self.robots):
            observation = self.latest[i]
            for t in range(ROLLOUT_STEPS):
                seen[t, i] = observation
                action = buffer.actions[t, i]
                action += expert.forward(expert.standardise(observation))
                observation, reward, _, _, info = robot.step(action)
                total_reward += float(reward)
                pitch = float(observation[PITCH_COLUMN])
                buffer.rewards[t, i] = shaped_reward(float(reward), pitch, info, self.settings.tilt_cost)
                self.steps_left[i] -= 1
                if info["fallen"] or not self.steps_left[i]:
                    if not info["fallen"]:
                        buffer.rewards[t, i] += GAMMA * values([observation]).item()
                    ended[t, i], self.steps_left[i] = True, EPISODE_STEPS
                    observation = self._reset(robot)
            self.latest[i] = observation

        buffer.observations[:] = expert.standardise(seen)
        buffer.episode_starts[1:] = ended[:-1]
        estimates, log_probs, _ = policy.evaluate_actions(
            torch.from_numpy(buffer.observations).flatten(0, 1),
            torch.from_numpy(buffer.actions).flatten(0, 1),
        )
        buffer.values[:] = estimates.numpy().reshape(ended.shape)
        buffer.log_probs[:] = log_probs.numpy().reshape(ended.shape)
        buffer.full = True
        buffer.compute_returns_and_advantage(values(self.latest), ended[-1])
        self.moments.update(seen.reshape(ROUND_STEPS, -1))
        return total_reward / ROUND_STEPS

    def expert(self) -> TrainedExpert:
        """The mean of the current policy."""
        policy = self.model.policy
        modules = [*policy.mlp_extractor.policy_net, policy.action_net]
        return TrainedExpert(
            task=self.task,
            command=" && ".join(self.commands),
            steps=self.steps,
            mean=self.moments.mean.astype(np.float32),
            # The floor stops a column that hardly varies from being magnified.
            scale=np.sqrt(self.moments.var + 1e-3).astype(np.float32),
            layers=tuple(
                (module.weight.detach().numpy().copy(), module.bias.detach().numpy().copy())
                for module in modules
                if isinstance(module, torch.nn.Linear)
            ),
        )

    def save(self, out: Path) -> None:
        """Write the checkpoint, then the expert."""
        policy = self.model.policy
        tensors = {"mean": self.moments.mean, "var": self.moments.var}
        for name, parameter in policy.named_parameters():
            tensors[f"policy/{name}"] = parameter.detach().numpy()
            for key, value in policy.optimizer.state.get(parameter, {}).items():
                tensors[f"adam/{name}/{key}"] = value.numpy()
        header = {
            "task": self.task,
            "commands": self.commands,
            "steps": self.steps,
            "count": self.moments.count,
        }
        _CHECKPOINT.write(checkpoint_path(out), header, tensors)
        self.expert().save(out)

    def restore(self, path: Path) -> None:
        """Continue from a checkpoint that `save` wrote."""
        header, tensors = _CHECKPOINT.read(path)
        if header["task"] != self.task:
            raise ValueError(
                f"{path} is from a run on {header['task']}, not {self.task}: choose another path."
            )
        self.commands, self.model.num_timesteps = header["commands"], header["steps"]
        self.moments.mean, self.moments.var, self.moments.count = (
            tensors["mean"],
            tensors["var"],
            header["count"],
        )
        policy = self.model.policy
        for name, parameter in policy.named_parameters():
            parameter.data.copy_(torch.tensor(tensors[f"policy/{name}"]))
            prefix = f"adam/{name}/"
            policy.optimizer.state[parameter] = {
                key.removeprefix(prefix): torch.tensor(value)
                for key, value in tensors.items()
                if key.startswith(prefix)
            }
