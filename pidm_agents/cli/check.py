"""``pidm check``: what is wrong with demonstrations, and what PIDM will make of them."""

from dataclasses import asdict
from typing import Annotated

import typer

from pidm_agents.base.messages import unknown
from pidm_agents.cli.options import EnvArgs, JsonFlag, PageOption, emit, parse_pairs
from pidm_agents.cli.reading import ReadOptions, read_for_pidm
from pidm_agents.cli.repairing import repair_command
from pidm_agents.cli.studying import DemosArgument, MatchOn, OptionalEnv, read_study
from pidm_agents.cli.train import check_page

SETTINGS = ("points", "angles", "robot")
Declared = Annotated[
    list[str] | None,
    typer.Option(
        "--set",
        metavar="KEY=VALUE",
        help="What to try, such as 'points=0:3; 4:7', angles=4 or robot=arm.urdf.",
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
    page: PageOption = None,
) -> None:
    """Find faults in demonstrations, and say which design PIDM will use and what it will react to."""
    from pidm_agents.analysis.faults import check_demos

    given = parse_pairs(pairs)
    for name in given.keys() - SETTINGS:
        raise ValueError(unknown("setting of `pidm check`", name, SETTINGS))
    check_page(page, source)
    study = read_study(source, read, env_id, env_args, match_on)
    demos = study.demos
    spaces = study.observation_space, study.action_space
    checkup = check_demos(demos, *spaces, study.match_on, env=study.make_env, **given)
    repairs = [fault.repair for fault in checkup.faults]
    command = repair_command(repairs, len(demos), source, study.published, read or [])
    result = {"episodes": len(demos), "steps": demos.steps, **asdict(checkup), "command": command}
    lines = [
        f"Episodes: {len(demos):,}. Steps: {demos.steps:,}. Faults found: {len(checkup.faults) or 'none'}."
    ]
    lines += [f"- {fault.problem}\n  {fault.fix}" for fault in checkup.faults]
    if command:
        lines.append(f"To write a repaired copy, which you should check in turn:\n  {command}")
    if checkup.policy is not None:
        lines += [str(checkup.policy), str(checkup.landmarks)]
    if page:
        from pidm_agents.analysis.policy_summary import default_agent
        from pidm_agents.reports.understood import check_sees, save_page, understood

        if study.make_env is None:
            demos, found, *_ = read_for_pidm(source, read, given)
            given |= found
        check_sees(agent := default_agent(demos, study.make_env, **given))
        save_page(understood(agent.learn()), page)
        lines.append(f"What PIDM understands of it is in {page}.")
    emit(result, "\n".join([*lines, *(f"Note: {note}" for note in checkup.notes)]), as_json)
