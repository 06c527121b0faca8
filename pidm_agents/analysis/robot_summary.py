"""What an agent understood of its robot, in words."""

from typing import Any

from pidm_agents.preprocess.pipeline import Pipeline
from pidm_agents.scene.robot import Robot
from pidm_agents.scene.syntax import Layout


def describe_robot(pipeline: Pipeline[Any]) -> list[str]:
    """Lines on the robot, its joints, their units and the objects; or on why a fitted `pipeline` has none."""
    robot, layout = pipeline.settings.robot, Layout(pipeline.state_space, pipeline.names)
    lines = [f"No robot is used, as {pipeline.no_robot}."] * bool(pipeline.no_robot)
    if isinstance(robot, Robot):
        labels = layout.labels or [f"column {column}" for column in range(layout.width)]
        pairs = [
            f"{it.name} = {labels[int(c)]}" for it, c in zip(robot.model.joints, robot.joints, strict=True)
        ]
        sizes = ", ".join(f"{size:.4g}" for size in robot.conversion()[0])
        units = robot.units if isinstance(robot.units, str) else f"{sizes} radians or metres a unit"
        moved = (
            "its joints"
            if pipeline.drives_joints
            else "its hand"
            if pipeline.hand
            else "neither its joints nor its hand"
        )
        objects = ", ".join(map(layout.name_of, pipeline.points[pipeline.hands :]))
        lines += [
            f"Robot: {robot.model.name}, whose actions drive {moved}.",
            f"  Its joints: {', '.join(pairs)}. Their units: {units}.",
            f"  Objects, in {robot.length_unit}: {objects}." if objects else "  No objects were found.",
        ]
    if pipeline.unfollowed:
        names = ", ".join(pipeline.unfollowed)
        fix = "add them to points=" if robot else "give the arm's model with robot="
        lines.append(f"These look like objects, but must lie as they did: {names}. To follow them, {fix}")
    return lines
