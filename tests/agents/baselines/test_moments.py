import gymnasium as gym
import numpy as np

from pidm_agents import MomentMatching, collect


class Mirror(gym.Env):
    """Shows a random sign at each step, and pays for nothing."""

    observation_space, action_space = gym.spaces.Box(-1, 1, (1,)), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = 21
        return self.step(0)[0], {}

    def step(self, action):
        self.left -= 1
        return self.np_random.choice([-1, 1], 1).astype(np.float32), 0.0, False, not self.left, {}


def test_it_learns_which_action_goes_with_which_observation_from_the_moments_alone():
    for sign in (1, -1):
        demos = collect(Mirror, lambda seen, sign=sign: int(sign * seen[0] > 0), 10)
        agent = MomentMatching(Mirror, demos, steps=4000, round_steps=320, batch_size=64).learn()
        actions = agent.predict(np.repeat([[-sign], [sign]], 200, axis=0), deterministic=False)[0]
        assert actions[:200].mean() < 0.1 and actions[200:].mean() > 0.9
