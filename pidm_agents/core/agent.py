"""`Agent`: the Stable-Baselines3 interface, input checks and checkpoints around an algorithm."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, replace
from typing import Any, ClassVar, Generic, TypeVar, cast

import gymnasium as gym
import numpy as np
import torch
from torch import Tensor

from pidm_agents.base.seeding import derive
from pidm_agents.base.settings import NetworkSettings, Settings, build
from pidm_agents.core import registry
from pidm_agents.core.policy import Policy as Policy
from pidm_agents.core.tasks import SpacesOnly, Task, check_same_task, make_env, opened
from pidm_agents.data import trees
from pidm_agents.data.columns import Columns, noise_columns, phase_columns
from pidm_agents.data.dataset import Dataset
from pidm_agents.data.demonstrations import Demonstrations
from pidm_agents.data.files import StrPath
from pidm_agents.data.spaces import categories, is_single, row_width, to_rows
from pidm_agents.io.checkpoint import check_parts, read_checkpoint, write_checkpoint
from pidm_agents.nn.networks import size_for
from pidm_agents.nn.training import DIVERGED, Monitor, seeded
from pidm_agents.preprocess.actions import ActionHead
from pidm_agents.preprocess.encoders import OWN, PIXELS, make_encoder
from pidm_agents.preprocess.features import Features
from pidm_agents.preprocess.history import History
from pidm_agents.preprocess.images import Sight, has_images

S = TypeVar("S", bound=Settings)
A = TypeVar("A", bound="Agent[Any]")


class Agent(ABC, Generic[S]):
    """A learner from demonstrations. A subclass gives its settings, `build_policy` and `fit`.

    `env` is an environment, an id, a function that makes one, or `None` together with the two spaces. An
    offline agent reads its spaces and never steps it. `settings` override the defaults and the `preset`.
    Images go through the frozen ``encoder``, which may run code of its own only with `trust_remote_code`.
    """

    settings_class: ClassVar[type[Settings]] = Settings
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {}
    interactive: ClassVar[bool] = False  # whether `learn` steps the environment
    settings: S

    def __init__(
        self,
        env: Any,
        demos: Demonstrations,
        *,
        seed: int = 0,
        device: str | torch.device = "cpu",
        preset: str | None = None,
        observation_space: gym.Space | None = None,
        action_space: gym.Space | None = None,
        trust_remote_code: bool = False,
        **settings: Any,
    ) -> None:
        own_encoder = settings.get("encoder") if callable(settings.get("encoder")) else None
        self.settings = self.configure(preset, **settings | ({} if own_encoder is None else {"encoder": OWN}))
        self.check_installed()
        if self.interactive and env is None:
            raise ValueError(f"{type(self).__name__} learns by acting, so it needs an environment")
        check_demonstrations(demos)
        with opened(env) as made:
            task = _task(made, demos, observation_space, action_space)
        self._start(task, seed, device)
        self.env = env
        self._open_sight(own_encoder, trust_remote_code)
        if self.sight is not None:
            self.sight.fit(demos)
        self.dataset: Dataset | None = self.prepare(self.tabulate(demos))

    def _start(self, task: Task, seed: int, device: str | torch.device) -> None:
        """What a new agent and a loaded one share."""
        self.task, self.observation_space, self.action_space = task, task.observation_space, task.action_space
        self._rng = np.random.default_rng(derive(seed, "sample"))
        self.seed, self.device = int(seed), _device(device)
        self.num_timesteps = 0
        self.logger: Any = None  # Stable-Baselines3's, while its callbacks or TensorBoard need one
        self._learned = False

    def _open_sight(self, given: Any, trust_remote_code: bool) -> None:
        """Set `sight`, and `state_space`, which has each image as a vector. `given` replaces the encoder."""
        settings, self.sight, self.state_space = self.settings, None, self.observation_space
        if not has_images(self.observation_space):
            if settings.encoder != PIXELS:
                raise ValueError(f"an encoder reads images, and {self.observation_space} holds none")
            return
        if given is None and settings.encoder == OWN:
            raise ValueError("for an encoder of your own, pass the module or function itself as encoder=")
        side = None if settings.encoder_size == "auto" else settings.encoder_size
        encoder = make_encoder(
            settings.encoder if given is None else given, side, self.device, trust_remote_code
        )
        self.settings = replace(settings, encoder=OWN if callable(given) else encoder.name)
        self.sight = Sight(self.observation_space, encoder, settings.components)
        self.state_space = self.sight.space

    @classmethod
    def configure(cls, preset: str | None = None, **settings: Any) -> S:
        """The checked settings that these arguments stand for."""
        return cast(S, build(cls.settings_class, cls.presets, preset, settings))

    @classmethod
    def check_installed(cls) -> None:
        """Raise `ImportError` if training this agent needs an extra that is missing."""

    def tabulate(self, demos: Demonstrations) -> Dataset:
        """`demos` as flat arrays, checked against this agent's spaces."""
        states = demos if self.sight is None else self.sight.convert(demos)
        return Dataset.of(states, self.state_space, self.action_space, self.settings.clip_actions)

    def prepare(self, dataset: Dataset) -> Dataset:
        """Fit the scaling, settle each ``"auto"``, build the policy, and return the training dataset."""
        if not dataset.acted.any():
            raise ValueError("these demonstrations have no actions; at least one episode needs them")
        settings, width = self.settings, row_width(self.state_space)
        pictured = np.zeros(width, dtype=bool) if self.sight is None else self.sight.pictured
        actions = ActionHead(self.action_space, getattr(settings, "squash", False)).fit(
            dataset, self.interactive
        )
        columns = Columns.of(dataset, categories(self.state_space)[1] > 0)
        if (match_on := settings.match_on) == "auto":
            match_on = self.task.match_on or phase_columns(dataset, columns)
        if (ignore := settings.ignore) == "auto":
            noise = noise_columns(dataset, columns, actions.encode(torch.from_numpy(dataset.actions)).numpy())
            noise &= ~pictured
            ignore = tuple(column for column in np.flatnonzero(noise).tolist() if column not in match_on)
        for name, chosen in (("match_on", match_on), ("ignore", ignore)):
            if chosen and max(chosen) >= width:
                raise ValueError(f"{name} names column {max(chosen)}, but the columns are 0 to {width - 1}")
        features = Features.fit(
            dataset,
            self.state_space,
            columns,
            standardize=settings.standardize,
            ignore=ignore,
            match_on=match_on,
            growing=self.interactive,
            pictured=pictured,
        )
        self.settings = replace(settings, match_on=match_on, ignore=ignore)
        history = _history(features, actions, settings)
        if history is not None:
            dataset = history.extend(dataset, features, actions)
            features.add_history(dataset.observations[:, width:])
        self.settings = self.choose_settings(dataset, features, actions)
        with seeded(derive(self.seed, "initialise"), self.device):
            self.policy = self.build_policy(features, actions)
        self.policy.history, self.policy.sight = history, self.sight
        self.policy.to(self.device).eval()
        return dataset

    def with_history(self, dataset: Dataset) -> Dataset:
        """Further data from `tabulate`, in the form of the training dataset."""
        policy = self.policy
        return (
            dataset
            if policy.history is None
            else policy.history.extend(dataset, policy.features, policy.actions)
        )

    def choose_settings(self, dataset: Dataset, features: Features, actions: ActionHead) -> S:
        """The settings with this algorithm's ``"auto"`` values filled in."""
        if isinstance(self.settings, NetworkSettings):
            return size_for(self.settings, features, actions)
        return self.settings

    @abstractmethod
    def build_policy(self, features: Features, actions: ActionHead) -> Policy:
        """The untrained policy. It may depend on the settings but not on the data, as `load` calls it too."""

    @abstractmethod
    def fit(self, dataset: Dataset, monitor: Monitor) -> None:
        """Train `self.policy` for `monitor.updates` timesteps, calling `monitor.update` after each."""

    def default_timesteps(self) -> int:
        """What `learn` takes for `total_timesteps` by default; 0 if the agent has no such number."""
        return getattr(self.settings, "updates", 0)

    def learn(
        self: A, total_timesteps: int | None = None, callback: Any = None, progress_bar: bool = False
    ) -> A:
        """Train, and return the agent.

        `total_timesteps` counts gradient updates or, for an interactive agent, environment steps. A second
        call goes on from the current weights, with a fresh schedule. `callback` is a Stable-Baselines3
        callback, a function of the agent, or a list of them; returning False stops.
        """
        if self.dataset is None:
            raise ValueError(
                "a checkpoint holds no demonstrations to learn from; build a new agent to train again"
            )
        if total_timesteps is not None and not (total_timesteps >= 1 and float(total_timesteps).is_integer()):
            raise ValueError(f"total_timesteps must be a whole number, 1 or more, not {total_timesteps!r}")
        updates = int(total_timesteps or self.default_timesteps())
        with (
            seeded(derive(self.seed, "train", self.num_timesteps), self.device),
            torch.enable_grad(),
            Monitor(self, updates, callback, progress_bar) as monitor,
        ):
            self._learned = True  # so that a callback may predict
            self.policy.train()
            try:
                self.fit(self.dataset, monitor)
            finally:
                self.policy.eval()
        if not all(weights.isfinite().all() for weights in self.policy.parameters()):
            self._learned = False
            raise ValueError(DIVERGED)
        return self

    def predict(
        self,
        observation: Any,
        state: tuple[np.ndarray, ...] | None = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool = True,
    ) -> tuple[np.ndarray, tuple[np.ndarray, ...] | None]:
        """The action for one observation or a batch, and the `state` to pass to the next call.

        `episode_start` marks the rows that start anew. `state` is `None` for a policy without memory.
        With a history its last array is the chosen actions: if you execute others, put those there.
        With ``deterministic=False``, discrete actions are sampled.
        """
        rows, single = self.read(observation)
        with self.inference():
            rows, places, kept = self.recall(rows, state, episode_start)
            outputs, head = self.policy.outputs(rows, places), self.policy.actions
            chosen = head(outputs) if deterministic else head.sample(outputs, self._rng)
        if self.policy.history is not None:
            kept += (self.as_actions(chosen, single=False),)
        return self.as_actions(chosen, single), kept or None

    def recall(
        self, rows: Tensor, state: tuple[np.ndarray, ...] | None, episode_start: np.ndarray | None
    ) -> tuple[Tensor, Tensor, tuple[np.ndarray, ...]]:
        """`rows` with any history's columns, their places, and the next state without its actions."""
        return self.policy.resume(rows, state, episode_start)

    def as_actions(self, rows: Tensor, single: bool) -> np.ndarray:
        """Action rows in the shape and dtype of the action space."""
        space = self.action_space
        actions = rows.cpu().numpy().astype(space.dtype).reshape(len(rows), *space.shape or ())
        if isinstance(space, gym.spaces.Box) and space.dtype != np.float32:
            actions = np.clip(actions, space.low, space.high)  # float32 may round a bound outwards
        return actions[0, ...] if single else actions

    def read(self, observation: Any) -> tuple[Tensor, bool]:
        """One observation or a batch as checked rows, and whether it was one."""
        self.check_learned("predict")
        space = self.observation_space
        pair = isinstance(observation, tuple) and len(observation) == 2
        if pair and isinstance(observation[1], dict) and not isinstance(space, gym.spaces.Tuple):
            raise ValueError("got (observation, info), as reset() returns it; pass the observation alone")
        if single := is_single(space, observation):
            nested = isinstance(space, gym.spaces.Dict | gym.spaces.Tuple)
            observation = trees.stack([observation]) if nested else np.asarray(observation)[None]
        return self.as_rows(observation).to(self.device), single

    def as_rows(self, batch: Any) -> Tensor:
        """A batch of observations as the rows that the policy reads."""
        states = batch if self.sight is None else self.sight.states(batch)
        return torch.tensor(to_rows(self.state_space, states, "the observations"))

    @contextmanager
    def inference(self) -> Iterator[None]:
        """A block without gradients or batch-norm updates, even in the middle of training."""
        if training := self.policy.training:
            self.policy.eval()
        try:
            with torch.inference_mode():
                yield
        finally:
            if training:
                self.policy.train()

    def check_learned(self, doing: str) -> None:
        """Refuse to use an agent that has not learned."""
        if not self._learned:
            raise RuntimeError(
                f"this {type(self).__name__} has not learned yet; call learn() before {doing}()"
            )

    def get_env(self) -> Any:
        """The environment as a Stable-Baselines3 `VecEnv`, for that library's callbacks."""
        from stable_baselines3.common.vec_env import DummyVecEnv

        if self.env is None:
            return DummyVecEnv([lambda: SpacesOnly(self.observation_space, self.action_space)])
        env = make_env(self.env) if isinstance(self.env, str) else self.env
        env = env() if callable(env) else env
        return DummyVecEnv([lambda: env]) if isinstance(env, gym.Env) else env

    def get_vec_normalize_env(self) -> None:
        """Nothing, for Stable-Baselines3's callbacks: an agent's scaling is inside its policy."""

    def save(self, path: StrPath) -> None:
        """Write one checkpoint file. If that fails, a file already at `path` stays whole."""
        self.check_learned("save")
        header = {
            "agent": registry.name_of(type(self)) or type(self).__name__,
            "task": self.task.to_json(),
            "settings": {
                key: value for key, value in asdict(self.settings).items() if key != "tensorboard_log"
            },
            "seed": self.seed,
            "updates": self.num_timesteps,
            "own_parts": self.own_parts(),
        }
        write_checkpoint(path, header, self.policy.state_dict())

    def own_parts(self) -> dict[str, str]:
        """The user's objects that this agent needs, as argument and name. They are not saved."""
        return {"encoder": self.sight.encoder.name} if self.sight and self.settings.encoder == OWN else {}

    def attach(self, **parts: Any) -> None:
        """Take back the objects of `own_parts` on loading."""

    @classmethod
    def load(
        cls: type[A],
        path: StrPath,
        *,
        device: str | torch.device = "cpu",
        trust_remote_code: bool = False,
        **parts: Any,
    ) -> A:
        """Read a checkpoint. It needs no environment. `parts` are a user's own, such as ``predictor=``.

        ``encoder=`` also says where a named encoder is now.
        """
        header, tensors = read_checkpoint(path)
        name = header.get("agent")
        if cls is Agent:
            if name not in registry.list_agents():  # never import a module because a file names it
                raise ValueError(
                    f"{path} holds the agent {name!r}; install or register it, or use its own load()"
                )
            parts |= {"trust_remote_code": True} if trust_remote_code else {}
            return cast(A, cast(Any, registry.agent_class(name)).load(path, device=device, **parts))
        if name not in [registry.name_of(base) or base.__name__ for base in cls.__mro__] + [cls.__name__]:
            raise ValueError(f"{path} holds a {name!r} agent, not a {cls.__name__}; use load_agent()")
        check_parts(path, header, tensors, parts)
        agent = cls.__new__(cls)
        device = _device(device)
        try:
            agent._start(Task.from_json(header["task"]), header["seed"], device)
            agent.settings = cls.configure(**header["settings"])
            agent._open_sight(parts.pop("encoder", None), trust_remote_code)
            agent.attach(**parts)
            features, actions = (
                Features(),
                ActionHead(agent.action_space, header["settings"].get("squash", False)),
            )
            features.load_state_dict({key: tensors[f"features.{key}"] for key in features.state_dict()})
            with seeded(0, agent.device):
                agent.policy = agent.build_policy(features, actions)
            agent.policy.history = _history(features, actions, agent.settings)
            agent.policy.sight = agent.sight
            agent.policy.load_state_dict(tensors)
            agent.num_timesteps = header["updates"]
        except (KeyError, TypeError, RuntimeError) as error:
            raise ValueError(
                f"{path} is damaged: its parts do not fit together; train and save anew"
            ) from error
        if agent.sight is not None:
            agent.sight.check_encoder()
        agent.policy.to(agent.device).eval()
        agent.env, agent.dataset, agent._learned = None, None, True
        return agent


def load_agent(path: StrPath, *, device: str | torch.device = "cpu", **parts: Any) -> Agent[Any]:
    """Read the checkpoint of any registered agent."""
    return Agent.load(path, device=device, **parts)


def check_demonstrations(demos: Any, argument: str = "demos") -> None:
    """Refuse anything but `Demonstrations`, with the way to get them."""
    if not isinstance(demos, Demonstrations):
        raise TypeError(
            f"{argument} must be Demonstrations, not {type(demos).__name__}; get them from load_demos(path), "
            "collect(env), Demonstrations.from_arrays(...), or a slice such as demos[:1]"
        )


def _history(features: Features, actions: ActionHead, settings: Settings) -> History | None:
    return None if settings.history == 1 else History(len(features.source), actions.width, settings)


def _task(env: Any, demos: Demonstrations, observation_space: Any, action_space: Any) -> Task:
    if env is None:
        if observation_space is None or action_space is None:
            raise ValueError("without an environment, pass both observation_space= and action_space=")
        return Task(observation_space, action_space)
    if observation_space is not None or action_space is not None:
        raise ValueError("pass either an environment or the two spaces, not both")
    check_same_task(env, demos)
    return Task.of(env)


def _device(name: str | torch.device) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        device = torch.device(name)
        torch.empty(0, device=device)
    except (RuntimeError, AssertionError, ImportError) as error:
        cause = str(error).splitlines()[0][:120]
        raise ValueError(f"device {str(name)!r} is not available ({cause}); use 'cpu' or 'auto'") from error
    return device
