"""Meta-World's simulator of one task, made cheap to copy and fixed by a seed.

Meta-World's public interface offers 50 stored placements a task, and drawing them takes seconds. To draw a
new one at each reset, this file alone sets private attributes. A test holds it to the public route.
"""

import copy
from functools import lru_cache
from typing import Any

import numpy as np

from pidm_envs.arms.shortcuts import with_shortcuts
from pidm_envs.extras import require


def task_names() -> list[str]:
    """Meta-World's 50 tasks, sorted."""
    return sorted(require("metaworld", "metaworld", "Meta-World").ALL_V3_ENVIRONMENTS)


def make_sawyer(task: str, **rendering: Any) -> Any:
    """The library's environment for `task` with the goal shown. `restart` begins its episodes."""
    sawyer = _sawyer_class(task)(**rendering)
    sawyer._partially_observable = False
    del sawyer.sawyer_observation_space  # cached with a hidden goal, to which each step would clip it
    sawyer._set_task_called = sawyer.seeded_rand_vec = True
    sawyer.max_path_length = np.inf  # the time limit is Gymnasium's
    return sawyer


@lru_cache(maxsize=2)
def _sawyer_class(task: str) -> Any:
    """The task's class, which compiles its model once and gives each instance a copy."""
    import mujoco
    from metaworld import ALL_V3_ENVIRONMENTS

    base: Any = with_shortcuts(ALL_V3_ENVIRONMENTS[task])

    class Sawyer(base):
        compiled: Any = None

        def _initialize_simulation(self) -> tuple[Any, Any]:
            if Sawyer.compiled is None:
                Sawyer.compiled = mujoco.MjModel.from_xml_path(self.fullpath)
            model = copy.copy(Sawyer.compiled)
            screen = model.vis.global_
            screen.offwidth = max(screen.offwidth, self.width)
            screen.offheight = max(screen.offheight, self.height)
            return model, mujoco.MjData(model)

        def _reset_hand(self, steps: int = 50) -> None:
            super()._reset_hand(steps if self._freeze_rand_vec else 1)

        def reset_model(self) -> np.ndarray:
            # The library's reset runs this twice, and clears the physics in between. The first run draws
            # the placement and moves the furniture, so the hand need not settle. The second repeats it.
            observation: np.ndarray = super().reset_model()
            self._freeze_rand_vec = True
            return observation

        def restart(self, rng: np.random.Generator) -> np.ndarray:
            """Begin an episode whose placement depends on `rng` alone."""
            # Some tasks place things relative to where the last episode left them.
            self.model.body_pos[:] = self.compiled.body_pos
            self.model.site_pos[:] = self.compiled.site_pos
            mujoco.mj_resetData(self.model, self.data)
            self.np_random, self._freeze_rand_vec = rng, False
            observation: np.ndarray = self.reset()[0]
            return observation

    return Sawyer
