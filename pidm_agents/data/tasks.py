"""What agents need to know of an environment, and checks that data belongs to it."""

import json
import shlex
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import PurePath
from typing import Any

import gymnasium as gym

import pidm_envs  # noqa: F401  (registers the environments)
from pidm_agents.data.demonstrations import Demonstrations
from pidm_agents.data.env_options import storable_options
from pidm_agents.data.registering import safe_to_import
from pidm_agents.data.spaces import space_from_json, space_to_json
from pidm_agents.data.wrappers import layers, refuse_normalised, refuse_rescaled
from pidm_envs.extras import require

# Namespaces that one of our extras installs. Each registers its environments when it is imported.
EXTRA_OF_NAMESPACE = {"gym_pusht": "pusht"}
# These change nothing that an agent sees or does.
PASSIVE = ("OrderEnforcing", "PassiveEnvChecker", "Monitor", "RecordEpisodeStatistics", "RecordVideo")
VECTOR_OPTIONS = ("num_envs", "vectorization_mode")  # which `make_vec` adds
OPTION, WRAPPER = "the option ", "the wrapper "  # how the entries of `Task.unrecorded` start
_named_modules: dict[str, str] = {}  # the module of each id that was given as module:Id


def make_env(env_id: str, **options: Any) -> gym.Env:
    """`gymnasium.make`, with one-line errors. ``module:Id`` imports the module first."""
    namespace = env_id.split(":")[0].split("/")[0]
    if namespace in EXTRA_OF_NAMESPACE:
        require(namespace, EXTRA_OF_NAMESPACE[namespace], env_id)
    if ":" in env_id:
        _named_modules[env_id.partition(":")[2]] = env_id.partition(":")[0]
    try:
        return gym.make(env_id, **options)
    except gym.error.DependencyNotInstalled as error:
        raise ImportError(f"{env_id}: {error}") from error
    except gym.error.Error as error:
        raise ValueError(
            f"cannot make {env_id!r}: {str(error).strip()} `pidm list` shows ours; name your own as module:Id"
        ) from error
    except (TypeError, LookupError, AssertionError) as error:
        if not options and not isinstance(error, TypeError):
            raise  # no option is to blame, so its author needs the traceback
        cause = str(error).split(" was raised from the environment creator")[0]
        raise ValueError(
            f"cannot make {env_id!r} with the options {sorted(options)}: {type(error).__name__}: {cause}"
        ) from error


def env_to_play(
    policy: Any, env_id: str | None, options: Mapping[str, Any], command: Sequence[str]
) -> tuple[str | None, dict[str, Any]]:
    """The id and options for `make_env`, given a loaded `policy` and the user's ``--env`` and ``--env-arg``.

    The environment that the policy learned on is rebuilt as it was, or refused. `command` is for errors.
    """
    task = getattr(policy, "task", None)
    learned_on = task.env_id if isinstance(task, Task) else None
    if task is None or not learned_on or (env_id or learned_on).split(":")[-1] != learned_on.split(":")[-1]:
        return env_id, dict(options)
    named, env_id = env_id is not None, env_id or learned_env(task, command)
    options = {**task.options, **options}
    withheld = [entry.removeprefix(OPTION) for entry in task.unrecorded if entry.startswith(OPTION)]
    if missing := [name for name in withheld if name not in options]:
        raise ValueError(
            f"the agent learned on {env_id} with options that its file does not hold, as they may be "
            f"private; give them again: {' '.join(f'--env-arg {name}=VALUE' for name in missing)}"
        )
    if wrappers := [entry for entry in task.unrecorded if entry.startswith(WRAPPER)]:
        with make_env(env_id, **options) as env:
            applied = Task.of(env).unrecorded
        if lacking := ", ".join(entry for entry in wrappers if entry not in applied):
            problem = f"the agent learned with {lacking}, which a file cannot hold"
            if not named:
                raise ValueError(f"{problem}; wrap it in Python, or give --env {env_id} to play unwrapped")
            warnings.warn(f"{problem}, and this plays unwrapped", stacklevel=2)
    return env_id, options


def learned_env(task: "Task", command: Sequence[str]) -> str:
    """The id of a stored agent's environment, ready for `make_env`.

    Its module is imported only if `safe_to_import` allows it. Otherwise the error gives the user's
    `command` with the ``--env`` that names the module.
    """
    named, _, env_id = str(task.env_id).rpartition(":")
    module = task.module or named
    if env_id in gym.registry or not module or env_id.split("/")[0] in EXTRA_OF_NAMESPACE:
        return env_id
    if safe := safe_to_import(module, env_id):
        import_module(safe)
    if env_id not in gym.registry:
        raise ValueError(
            f"the file says that {env_id} is from the module {module!r}, which is imported only if you "
            f"name it. If you trust that module, run: {shlex.join([*command, '--env', f'{module}:{env_id}'])}"
        )
    return env_id


@contextmanager
def opened(env: Any) -> Iterator[Any]:
    """`env` itself, or for the length of the block, what an id or a factory makes."""
    if isinstance(env, str) or callable(env):
        with make_env(env) if isinstance(env, str) else env() as made:
            yield made
    else:
        yield env


@contextmanager
def opened_copies(env: Any, count: int) -> Iterator[list[gym.Env]]:
    """`count` environments from an id or a factory; or the one, or the vector's copies, that `env` is."""
    with ExitStack() as stack:
        if isinstance(env, str) or callable(env):
            made = [stack.enter_context(opened(env)) for _ in range(count)]
            yield list({id(one.unwrapped): one for one in made}.values())  # ``lambda: env`` gives one only
        elif isinstance(env, gym.Env):
            yield [env]
        elif isinstance(vars(env).get("envs") if is_vector(env) else None, list):
            yield env.envs
        else:
            raise TypeError(f"expected an environment, its id or a factory, not a {type(env).__name__}")


def make_batch(env_id: str, count: int, **options: Any) -> Any:
    """`count` copies as one natively batched environment, or `None` unless it is ours and has that form.

    Slot i of such a batch plays exactly as a single environment does from the same seed.
    """
    spec = gym.registry.get(env_id)
    if spec is None or not str(spec.vector_entry_point).startswith("pidm_envs."):
        return None
    mode = "custom" if gym.__version__.startswith("0.") else "vector_entry_point"
    return gym.make_vec(env_id, count, vectorization_mode=mode, **options)


def attribute_of(env: Any, name: str) -> Any:
    """What the innermost environment has under `name`, if anything."""
    return getattr(_base(env), name, None)


def task_of(env: Any) -> str | None:
    """The name that `env` gives its task, if it gives one."""
    task = attribute_of(env, "task")
    return _without_folders(task) if isinstance(task, str) else None


def robot_of(env: Any) -> str | None:
    """The name that `env` gives its robot, if it gives one that is no file's."""
    robot = attribute_of(env, "robot")
    return robot if isinstance(robot, str) and PurePath(robot).stem == robot else None


def _without_folders(name: str | None) -> str | None:
    """A task's name that is an absolute path, cut to the file's name."""
    return PurePath(name).name if name and PurePath(name).is_absolute() else name


def id_of(env: Any) -> str | None:
    """The id that `env` was made from, if any."""
    return getattr(getattr(_base(env), "spec", None), "id", None)


def is_vector(env: Any) -> bool:
    """Whether `env` is one of Gymnasium's or Stable-Baselines3's vector environments."""
    return isinstance(getattr(env, "unwrapped", env), gym.vector.VectorEnv) or (
        not isinstance(env, gym.Env) and hasattr(env, "num_envs")
    )


def spaces_of(env: Any) -> tuple[gym.Space, gym.Space]:
    """The observation and action spaces of one copy of `env`, which may be vectorised."""
    if is_vector(env) and hasattr(env, "single_action_space"):
        return env.single_observation_space, env.single_action_space
    if not hasattr(env, "observation_space"):
        raise TypeError(f"expected an environment or its id, not a {type(env).__name__}")
    return env.observation_space, env.action_space


def _base(env: Any) -> Any:
    """The innermost environment, or the first of them in a vector of copies."""
    base = getattr(env, "unwrapped", env)
    return base.envs[0].unwrapped if isinstance(getattr(base, "envs", None), list) else base


def _observation_attribute(env: Any, name: str) -> Any:
    """What the innermost environment says of its observations, unless a wrapper has changed them."""
    base, outer = _base(env), env
    while isinstance(outer, gym.Wrapper):
        if isinstance(outer, gym.ObservationWrapper) or "Observation" in type(outer).__name__:
            return None
        outer = outer.env
    return getattr(base, name, None) if spaces_of(env)[0] == spaces_of(base)[0] else None


class SpacesOnly(gym.Env):
    """Stands in where Stable-Baselines3 wants an environment only to read its spaces."""

    def __init__(self, observation_space: gym.Space, action_space: gym.Space) -> None:
        self.observation_space, self.action_space = observation_space, action_space


def as_vec_env(env: Any, task: "Task") -> Any:
    """An environment, an id, a factory or `None` as a Stable-Baselines3 `VecEnv`."""
    from stable_baselines3.common.vec_env import DummyVecEnv

    env = make_env(env) if isinstance(env, str) else env() if callable(env) else env
    env = SpacesOnly(task.observation_space, task.action_space) if env is None else env
    return DummyVecEnv([lambda: env]) if isinstance(env, gym.Env) else env


@dataclass(frozen=True)
class Task:
    """The spaces and identity of an environment: all that an offline agent keeps of it."""

    observation_space: gym.Space
    action_space: gym.Space
    env_id: str | None = None
    name: str | None = None
    match_on: tuple[int, ...] = ()
    options: Mapping[str, Any] = field(default_factory=dict)  # those of `gymnasium.make` that are JSON data
    unrecorded: tuple[str, ...] = ()  # names its wrappers and its other options
    module: str | None = None  # which registers `env_id`, unless pidm or Gymnasium does

    @classmethod
    def of(cls, env: Any) -> "Task":
        """Describe a single or vectorised environment, or refuse one that normalises its observations."""
        refuse_normalised(env)
        match_on = tuple(int(column) for column in _observation_attribute(env, "match_on") or ())
        options, unrecorded = _options_and_wrappers(env)
        return cls(*spaces_of(env), id_of(env), task_of(env), match_on, options, unrecorded, _module_of(env))

    def to_json(self) -> dict[str, Any]:
        """The form that a file stores. Options that may be private are only named, in ``unrecorded``."""
        spaces = {key: space_to_json(getattr(self, key)) for key in ("observation_space", "action_space")}
        about = {"env_id": self.env_id, "name": _without_folders(self.name), "match_on": list(self.match_on)}
        about |= {"module": self.module} if self.module else {}
        options = storable_options(self.env_id, self.options)
        withheld = [OPTION + key for key in self.options if key not in options]
        return {**spaces, **about, "options": options, "unrecorded": [*self.unrecorded, *withheld]}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Task":
        """The inverse of `to_json`."""
        spaces = space_from_json(data["observation_space"]), space_from_json(data["action_space"])
        return cls(
            *spaces,
            data["env_id"],
            data["name"],
            tuple(data["match_on"]),
            data["options"],
            tuple(data.get("unrecorded", ())),
            str(data.get("module") or "") or None,
        )

    def differs_from(self, name: str | None, env_id: str | None) -> str | None:
        """Say how the task with this name and id is not this one; `None` if it is, or may be."""
        if name and self.name:
            return (
                None if _without_folders(name) == _without_folders(self.name) else f"{name}, not {self.name}"
            )
        if env_id and self.env_id and _family(env_id) != _family(self.env_id):
            return f"{env_id}, not {self.env_id}"
        return None

    def check_scale(self, env: Any) -> None:
        """Refuse an `env` that Gymnasium's ``Rescale`` wrappers put in other units than this task's."""
        applied = [type(layer).__name__ for layer in layers(env)]
        spaces = self.observation_space, self.action_space
        for wrapper, own, outer, inner in zip(
            ("RescaleObservation", "RescaleAction"),
            spaces,
            spaces_of(env),
            spaces_of(_base(env)),
            strict=True,
        ):
            if own != outer and (
                WRAPPER + wrapper in self.unrecorded or (wrapper in applied and own == inner)
            ):
                raise ValueError(
                    f"this agent learned on {own}, and this environment has {outer}; "
                    f"use {wrapper} as in its training, or not at all"
                )


def _options_and_wrappers(env: Any) -> tuple[dict[str, Any], tuple[str, ...]]:
    """What `gymnasium.make` was given beyond the id's defaults, as `Task.options` and `Task.unrecorded`."""
    spec = getattr(_base(env), "spec", None)
    if spec is None or spec.id not in gym.registry:
        return {}, ()
    usual, options, unrecorded = gym.registry[spec.id], {}, []
    for key, value in spec.kwargs.items():
        if key == "render_mode" or (key in VECTOR_OPTIONS and is_vector(_base(env))):
            continue
        if key not in usual.kwargs or repr(value) != repr(usual.kwargs[key]):
            try:
                options[key] = json.loads(json.dumps(value))
            except (TypeError, ValueError):
                unrecorded.append(OPTION + key)
    while isinstance(env, gym.Wrapper):
        if isinstance(env, gym.wrappers.TimeLimit):
            if env._max_episode_steps != usual.max_episode_steps:
                options.setdefault("max_episode_steps", int(env._max_episode_steps))
        elif type(env).__name__ not in PASSIVE:
            unrecorded.append(WRAPPER + type(env).__name__)
        env = env.env
    return options, tuple(dict.fromkeys(unrecorded))


def _module_of(env: Any) -> str | None:
    """The module that was named with the id or, failing that, the one that holds the entry point."""
    if (spec := gym.registry.get(id_of(env) or "")) is None:
        return None
    entry = spec.entry_point
    holder = entry.partition(":")[0] if isinstance(entry, str) else getattr(entry, "__module__", None)
    module = (
        _named_modules.get(spec.id) or _named_modules.get(spec.id.rsplit("-v", 1)[0]) or holder or "__main__"
    )
    return None if module.partition(".")[0] in ("pidm_envs", "gymnasium", "__main__") else module


def _family(env_id: str) -> str:
    return env_id.split(":")[-1].rsplit("-v", 1)[0]


def check_same_task(env: Any, demos: Demonstrations) -> None:
    """Refuse demonstrations that were recorded on another task than `env`'s, or in other units."""
    if difference := Task.of(env).differs_from(demos.task, demos.env_id):
        raise ValueError(
            f"these demonstrations are of {difference}; use that environment or record new ones "
            "(to use them here on purpose, pass env=None and the two spaces)"
        )
    fields = ("observations", "actions")
    for name, outer, inner in zip(fields, spaces_of(env), spaces_of(_base(env)), strict=True):
        refuse_rescaled(name, [getattr(episode, name) for episode in demos], outer, inner)
    if check := _observation_attribute(env, "check_observations"):
        for episode in demos:
            try:
                check(episode.observations)
            except ValueError as error:
                raise ValueError(f"{episode.name}: {error}") from error
