"""What an agent understood of its robot, in words."""

from typing import Any

from pidm_agents.base.messages import counted
from pidm_agents.preprocess.pipeline import Pipeline
from pidm_agents.preprocess.sight import Sight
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
        ]
        if robot.zeros != "auto":
            lines.append(f"  It adds {', '.join(map(str, robot.zeros))} radians to their readings.")
        if not isinstance(pipeline.images, Sight):
            lines.append(
                f"  Objects, in {robot.length_unit}: {objects}." if objects else "  No objects were found."
            )
    if isinstance(pipeline.images, Sight):
        lines += _describe_sight(pipeline.images, robot.length_unit if isinstance(robot, Robot) else "")
    if pipeline.unfollowed:
        names = ", ".join(pipeline.unfollowed)
        fix = "add them to points=" if robot else "give the arm's model with robot="
        lines.append(f"These look like objects, but must lie as they did: {names}. To follow them, {fix}")
    return lines


def _describe_sight(sight: Sight, unit: str) -> list[str]:
    """A line for each camera, and for each thing. A `unit` of length is known only from a robot."""
    lines = []
    for name, camera in zip(sight.names, sight.tracker.cameras, strict=True):
        if not camera.pose.numel():
            lines.append(f"The camera {name} is not used, as what moves in it does not go with the arm.")
            continue
        late = f", and is {counted(camera.delay, 'step')} late" * bool(camera.delay)
        lines.append(f"The camera {name} {'rides on the arm' if camera.mount else 'stands still'}{late}.")
    carried = {carry.thing for carry in sight.lesson.carries}
    for number, shape in enumerate(thing.shape for thing in sight.lesson.things):
        size = f"{2 * shape.radius:.2g} {unit}".strip()
        role = "carried" if number in carried else "a goal"
        turns = "its heading is followed" if shape.period else "round"
        lines.append(f"  Object {number + 1} is {role}: {size} wide, and {turns}.")
    for number in range(len(sight.lesson.things), len(sight.things)):
        role = "moved" if number in carried else "a goal" if carried else "touched"
        lines.append(f"  Object {number + 1} is {role}, and is known by its look. It must not be turned.")
    return lines
