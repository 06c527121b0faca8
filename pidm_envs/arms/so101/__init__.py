"""`PIDM-SO101-v0`: four table-top tasks for the SO-101 arm, driven by joint targets."""

from pidm_envs.arms.so101.env import SO101 as SO101
