"""LeRobot's processors. They scale nothing, as an agent does its own scaling."""

from typing import Any

from lerobot.configs.eval import EvalPipelineConfig
from lerobot.processor import DeviceProcessorStep, RenameObservationsProcessorStep
from lerobot.processor.factory import make_policy_processor_pipelines
from lerobot.rollout import RolloutConfig

from lerobot_policy_pidm.command import running
from lerobot_policy_pidm.configuration_pidm import PIDMConfig


def make_pidm_pre_post_processors(config: PIDMConfig, dataset_stats: Any = None) -> tuple[Any, Any]:
    """The two steps that LeRobot's commands override by name. For a `checkpoint`, this renames."""
    command = running(RolloutConfig) or running(EvalPipelineConfig)
    rename = RenameObservationsProcessorStep(rename_map=command.rename_map if command else {})
    return make_policy_processor_pipelines([rename, DeviceProcessorStep(device="cpu")], [])
