"""Running an exported file, with onnxruntime and NumPy."""

import json
from collections.abc import Callable
from functools import cached_property, partial
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from pidm_agents.data.files import StrPath
from pidm_agents.data.tasks import Task
from pidm_agents.export.layout import (
    ACTIONS,
    FAULTS,
    FORMAT,
    NOVELTY,
    VERSION,
    observation_inputs,
    state_outputs,
    unchecked,
)
from pidm_agents.io.border import ACTION_MASKS, ALARMS, LAST_ACTIONS, STEPS, Arrays, Border, Carried, resume
from pidm_agents.io.ranges import NOVELTY_BATCH, report_novelty
from pidm_envs.extras import require

DTYPES = {"tensor(float)": "float32", "tensor(double)": "float64"}  # ONNX names the others as NumPy does


class OnnxPolicy:
    """An exported agent. `header` is the file's metadata, and `session` its onnxruntime session.

    `predict` checks its input itself, so it runs a `session` without the file's checks, if `whole` can open
    one with them.
    """

    def __init__(self, session: Any, header: dict[str, Any], whole: Callable[[], Any] | None = None) -> None:
        self._plain, self._open_whole = session, whole
        self.header, self.task = header, Task.from_json(header["task"])
        self.observation_space, self.action_space = self.task.observation_space, self.task.action_space
        self.border = Border(self.observation_space, self.action_space, _names(header), header.get("ranges"))
        self._origin = self.border.read.origin
        inputs = {
            given.name: given for given in [*session.get_inputs(), *session.get_overridable_initializers()]
        }
        blank = {
            name: np.zeros(inputs[name].shape[1:], DTYPES.get(inputs[name].type, inputs[name].type[7:-1]))
            for name in header["inputs"]
        }
        parts = {name: blank.pop(name) for name, _ in observation_inputs(self.observation_space)}
        stops = accumulate(part.size for part in parts.values())
        self._parts = [
            (name, slice(stop - part.size, stop), (-1, *part.shape), part.dtype)
            for (name, part), stop in zip(parts.items(), stops, strict=True)
        ]
        given = header.get("initial_state", {})  # it names only the parts that do not start as zeros
        self._initial = {name: np.full_like(part, given.get(name, 0)) for name, part in blank.items()}
        self._carried = state_outputs(list(blank))
        self._outputs = [ACTIONS, *self._carried.values()]
        self._takes_ids = LAST_ACTIONS in blank and blank[LAST_ACTIONS].dtype == np.int64

    @cached_property
    def session(self) -> Any:
        return self._plain if self._open_whole is None else self._open_whole()

    def predict(
        self,
        observation: Any,
        state: Carried = None,
        episode_start: np.ndarray | bool | None = None,
        deterministic: bool = True,
        action_masks: Any = None,
    ) -> tuple[np.ndarray, Carried]:
        """As the agent's own ``predict``, with the same checks and the same `state`. It cannot sample."""
        if not (deterministic or isinstance(self.action_space, spaces.Box)):
            raise ValueError("an exported file gives only the best action; to sample, use load_agent()")
        if action_masks is not None and ACTION_MASKS not in self.header.get("optional_inputs", ()):
            raise ValueError("this file takes no action_masks: they need discrete actions, and version 2")
        return self.border.predict(
            self._initial_state, self._step, observation, state, episode_start, action_masks
        )

    def novelty(self, observation: Any, state: Carried = None, *, explain: bool = False) -> Any:
        """As the agent's own ``novelty``, but it does not know the nearest episode and step."""
        if not (labels := self.header.get("columns")):
            raise ValueError(
                "this file has no novelty: it is of version 1, or its agent knows no range of its "
                "observations; export the agent again, or one that was trained with this version"
            )
        rows, single = self.border.read(observation)
        found = [(np.empty(0, np.float32), np.empty((0, len(labels))))]
        given = self._initial_state(len(rows))
        if state is not None and ALARMS in given:
            given = resume(given, state, None)
        for start in range(0, len(rows), NOVELTY_BATCH):
            part = slice(start, start + NOVELTY_BATCH)
            feed = self._feed(rows[part], {name: array[part] for name, array in given.items()})
            found.append(self.session.run([NOVELTY, FAULTS], feed))
        novelty, faults = map(np.concatenate, zip(*found, strict=True))
        return report_novelty(novelty, faults, None, labels if explain else None, single)

    def _initial_state(self, batch: int) -> Arrays:
        return {name: part[None].repeat(batch, axis=0) for name, part in self._initial.items()}

    def _feed(self, rows: np.ndarray, feed: Arrays) -> Arrays:
        if self._takes_ids:
            feed[LAST_ACTIONS] = feed[LAST_ACTIONS].astype(np.int64)
        rows = rows if self._origin is None else rows + self._origin  # which the graph subtracts
        for name, columns, shape, dtype in self._parts:
            part = rows if rows.shape[1:] == shape[1:] else rows[:, columns].reshape(shape)
            feed[name] = (
                part.round().clip(0, 255).astype(dtype)
                if dtype == np.uint8
                else part.astype(dtype, copy=False)
            )
        return feed

    def _step(self, rows: np.ndarray, state: Arrays) -> tuple[np.ndarray, Arrays]:
        actions, *carried = self._plain.run(self._outputs, self._feed(rows, dict(state)))
        after = dict(zip(self._carried, carried, strict=True))
        return actions, after | {STEPS: state[STEPS] + 1} if STEPS in state else after


def _names(header: dict[str, Any]) -> list[str]:
    """A log's names for the columns of a flat observation, where the file has them."""
    labels = header.get("columns") or []
    is_flat = header["task"]["observation_space"]["type"] == "Box" and len(set(labels)) == len(labels)
    return labels if is_flat and all(isinstance(label, str) for label in labels) else []


def load_onnx(path: StrPath, *, threads: int = 1) -> OnnxPolicy:
    """Open a file from `export_onnx` as a policy with ``predict``. It imports no torch."""
    file = Path(path).expanduser()
    if not file.is_file():
        raise FileNotFoundError(f"there is no file at {path}; `pidm export` writes an ONNX file")
    return open_onnx(file.read_bytes(), str(path), threads)


def open_onnx(content: bytes, name: str, threads: int) -> OnnxPolicy:
    """`load_onnx` for a file's bytes. `name` is for errors."""
    runtime = require("onnxruntime", "onnx", "running an ONNX file")
    options = runtime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    start = partial(runtime.InferenceSession, sess_options=options, providers=["CPUExecutionProvider"])
    try:
        session = start(unchecked(content))
    except Exception as error:  # onnxruntime's errors have no base class of their own
        raise ValueError(
            f"onnxruntime cannot open {name} ({str(error).splitlines()[0][:200]}); it may be cut off or "
            "damaged, or be a checkpoint, which load_agent() reads"
        ) from error
    try:
        header = json.loads(session.get_modelmeta().custom_metadata_map["pidm"])
        if header["format"] == FORMAT and header["version"] <= VERSION:
            return OnnxPolicy(session, header, partial(start, content) if header["version"] > 1 else None)
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{name} is an ONNX file, but not as `pidm export` writes them") from error
    raise ValueError(
        f"{name} has the format {header['format']}, version {header['version']}: upgrade pidm to read it"
    )
