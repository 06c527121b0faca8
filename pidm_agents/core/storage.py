"""What a checkpoint holds of an agent, and how the agent is rebuilt from it."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, TypeVar

import torch

from pidm_agents.core.actor import Actor, stored_name, stored_settings
from pidm_agents.core.guard import Guard
from pidm_agents.core.novelty import SEARCHED
from pidm_agents.data.files import StrPath
from pidm_agents.data.tasks import Task
from pidm_agents.io import stored_demos
from pidm_agents.io.allocation import WithinFile
from pidm_agents.io.checkpoint import blaming, check_parts, read_checkpoint
from pidm_agents.io.migrations import REFIT_LIMITS
from pidm_agents.preprocess.pipeline import Pipeline

GUARD = "guard."  # starts the names of its tensors in a checkpoint
Tensors = dict[str, torch.Tensor]
A = TypeVar("A", bound="StoredAgent")


class StoredAgent(Actor):
    """The part of `Agent` that is saved and loaded."""

    interactive: ClassVar[bool] = False  # whether `learn` steps the environment
    pipeline: Pipeline[Any]
    demo_sets: dict[str, stored_demos.Stored]  # by the argument that gave them
    inferred_actions = False  # whether the action space is only the recorded range, so that more may widen it
    episodes: Sequence[int]  # the numbers of the given episodes, less those of copies and stopped takes
    action_names: Sequence[str] = ()  # a log's
    keep_demos: bool | None = None  # what `save` was last told, which a checkpoint remembers
    _named_robot: tuple[Any, Sequence[str]]  # the environment's `robot` and `joint_names`
    _asked: Any  # the settings, with each "auto" left open
    _encoder: tuple[Any, bool]  # a user's own, and whether a named one may run its own code

    @classmethod
    @abstractmethod
    def configure(cls, preset: str | None = None, **settings: Any) -> Any:
        """The checked settings that these arguments stand for."""

    @abstractmethod
    def _build(self, seed: int) -> None:
        """Make the untrained policy."""

    def attach(self, **parts: Any) -> None:
        """Take back the objects of `own_parts` on loading."""

    def current_tensors(self, tensors: Tensors) -> Tensors:
        """A checkpoint's `tensors` as the policy has them now, where that takes the agent's own code."""
        return tensors

    def save(self, path: StrPath, *, demos: bool | None = None) -> str:
        """Write one checkpoint file, and return a phrase that says what it gives away.

        It holds the demonstrations, for `add_demos`, unless they have camera frames or are over 64 MB.
        `demos` overrules that, and the checkpoint remembers it. False also leaves out novelty's states.
        """
        self.check_learned("save")
        keep = self.keep_demos if demos is None else demos
        has_images = self.pipeline.images is not None
        small = sum(map(stored_demos.megabytes, self.demo_sets.values())) <= stored_demos.MAX_MEGABYTES
        sets = self.demo_sets if (small and not has_images if keep is None else keep) else {}
        tensors = {stored_demos.PREFIX + name: stored_demos.packed(kept) for name, kept in sets.items()}
        for name, tensor in self.guard.state_dict().items() if self.guard.fitted else ():
            private = keep is False and name.removeprefix("novelty.") in SEARCHED
            tensors[GUARD + name] = tensor[:0] if private else tensor
        origin = self.pipeline.origin
        fields = {
            "asked": stored_settings(self._asked),
            "observation_names": list(self.guard.names),
            "action_names": list(self.action_names),
            "inferred_actions": self.inferred_actions,
            "episodes": list(self.episodes),
            "origin": origin.tolist() if origin is not None and origin.any() else [],
        }
        self._write(path, fields | ({} if keep is None else {"keep_demos": keep}), tensors)
        if sets:
            return "the demonstrations" + ", with every camera frame" * has_images
        return "the states and actions that the policy remembers" + ", and no camera frames" * has_images

    @classmethod
    def _read(cls: type[A], path: StrPath, device: Any, trust_remote_code: bool, parts: dict[str, Any]) -> A:
        header, tensors = read_checkpoint(path)
        if (name := header.get("agent")) not in [*map(stored_name, cls.__mro__), cls.__name__]:
            raise ValueError(f"{path} holds a {name!r} agent, not a {cls.__name__}; use load_agent()")
        check_parts(path, header, tensors, parts)
        agent = cls.__new__(cls)
        agent._encoder = parts.pop("encoder", None), trust_remote_code
        agent.demo_sets = _take(tensors, stored_demos.PREFIX)
        guarding = _take(tensors, GUARD)
        agent._restore_policy(path, header, tensors, device, parts)
        if agent.pipeline.images is not None:
            agent.pipeline.images.check_encoder()
        with blaming(path):
            agent._restore_guard(header, guarding)
        return agent

    def _restore_policy(
        self,
        path: StrPath,
        header: dict[str, Any],
        tensors: Tensors,
        device: Any,
        parts: dict[str, Any],
    ) -> None:
        with blaming(path):
            task, settings = Task.from_json(header["task"]), self.configure(**header["settings"])
            seed, updates = header["seed"], header["updates"]
            self._asked = self.configure(**header.get("asked", header["settings"]))
        self.inferred_actions, self.keep_demos = (
            header.get("inferred_actions", False),
            header.get("keep_demos"),
        )
        self.action_names, self.episodes = header.get("action_names", ()), header.get("episodes", ())
        Actor.__init__(self, task, seed, device)
        self.pipeline = Pipeline(task, settings, self.device, *self._encoder)
        self.settings = self.pipeline.settings
        self.attach(**parts)
        with blaming(path):
            self.pipeline.restore(tensors, header.get("origin", ()))
        self.settings = self.pipeline.settings
        self._named_robot = self.settings.robot, ()
        try:
            with WithinFile(tensors):
                self._build(0)
        except OverflowError as error:
            raise ValueError(f"{path} is damaged: {error}; copy or save it again") from error
        except (KeyError, TypeError, RuntimeError) as error:  # of the agent's code, or of odd settings
            raise ValueError(f"cannot build the {header['agent']!r} agent of {path}: {error!r}") from error
        with blaming(path):
            self.policy.load_state_dict(self.current_tensors(tensors))
        self.num_timesteps, self.learned = updates, True

    def _restore_guard(self, header: dict[str, Any], tensors: Tensors) -> None:
        pipeline = self.pipeline
        guard = Guard(self.task, pipeline.state_space, self._asked, pipeline.origin)
        guard.know(pipeline.kinematics)
        if tensors:
            guard.load_state_dict(tensors)
            guard.fitted, guard.names = True, tuple(header["observation_names"])
        elif self.settings.standardize:
            guard.estimate(pipeline.features)
        if header.get(REFIT_LIMITS) and self.demo_sets and not guard.limits.discrete:
            table = pipeline.tabulate(stored_demos.unpacked(self.demo_sets["demos"]))
            pipeline.growing = self.interactive
            pipeline.locate(table, ())
            guard.fit_limits(table, pipeline)
        self._set_guard(guard)


def _take(tensors: Tensors, prefix: str) -> dict[str, Any]:
    """Remove the tensors whose names have `prefix`, and return them by the rest of their names."""
    return {name.removeprefix(prefix): tensors.pop(name) for name in list(tensors) if name.startswith(prefix)}
