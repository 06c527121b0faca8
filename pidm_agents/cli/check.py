"""``pidm check``: what is wrong with demonstrations, and whether PIDM is likely to pay."""

from dataclasses import asdict
from typing import Annotated

import typer

from pidm_agents.base.messages import unknown
from pidm_agents.cli.options import EnvArgs, JsonFlag, emit, parse_pairs
from pidm_agents.cli.reading import ReadOptions
from pidm_agents.cli.repairing import repair_command
from pidm_agents.cli.studying import DemosArgument, MatchOn, OptionalEnv, read_study

SETTINGS = ("points", "angles")
Declared = Annotated[
    list[str] | None,
    typer.Option(
        "--set", metavar="KEY=VALUE", help="Points or angles to try, such as 'points=0:3; 4:7' or angles=4."
    ),
]


def check(
    source: DemosArgument,
    env_id: OptionalEnv = None,
    env_args: EnvArgs = None,
    read: ReadOptions = None,
    match_on: MatchOn = None,
    as_json: JsonFlag = False,
    pairs: Declared = None,
) -> None:
    """Find faults, points and angles in demonstrations, and forecast whether PIDM will pay over BC."""
    from pidm_agents.analysis.faults import check_demos

    given = parse_pairs(pairs)
    for name in given.keys() - SETTINGS:
        raise ValueError(unknown("setting of `pidm check`", name, SETTINGS))
    study = read_study(source, read, env_id, env_args, match_on)
    demos = study.demos
    checkup = check_demos(demos, study.observation_space, study.action_space, study.match_on, **given)
    repairs = [fault.repair for fault in checkup.faults]
    command = repair_command(repairs, len(demos), source, study.published, read or [])
    result = {"episodes": len(demos), "steps": demos.steps, **asdict(checkup), "command": command}
    lines = [
        f"Episodes: {len(demos):,}. Steps: {demos.steps:,}. Faults found: {len(checkup.faults) or 'none'}."
    ]
    lines += [f"- {fault.problem}\n  {fault.fix}" for fault in checkup.faults]
    if command:
        lines.append(f"To write a repaired copy, which you should check in turn:\n  {command}")
    lines.append(str(checkup.landmarks))
    if checkup.forecast is not None:
        result["forecast"]["pays"] = checkup.forecast.pays
        lines.append(str(checkup.forecast))
    emit(result, "\n".join([*lines, *(f"Note: {note}" for note in checkup.notes)]), as_json)
