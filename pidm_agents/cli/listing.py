"""``pidm list``: the names that other commands accept."""

from pidm_agents.cli.options import JsonFlag, columns, emit


def list_all(as_json: JsonFlag = False) -> None:
    """Show the environments, agents, PIDM's designs and predictors, file formats and benchmark suites."""
    import gymnasium as gym

    from pidm_agents.algorithms.pidm.designs import DESIGNS
    from pidm_agents.algorithms.pidm.predictors import PREDICTORS, list_predictors
    from pidm_agents.core.registry import AGENTS
    from pidm_agents.data.formats.registry import FORMATS
    from pidm_agents.experiments.spec import list_suites, load_suite

    names = {
        "environments": [name for name in gym.registry if name.startswith("PIDM-")],
        "agents": AGENTS.names(),
        "designs": list(DESIGNS),
        "predictors": list_predictors(),
        "formats": FORMATS.names(),
        "suites": list_suites(),
    }
    broken = {
        group: {name: reason for name in registry.names() if (reason := registry.unavailable(name))}
        for group, registry in (("agents", AGENTS), ("predictors", PREDICTORS), ("formats", FORMATS))
    }

    def about(group: str, name: str) -> str:
        if reason := broken.get(group, {}).get(name):
            return f"unavailable: {reason}"
        if group == "designs":
            return ", ".join(f"{key}={DESIGNS[name][key]}" for key in ("predictor", "steering", "idm_input"))
        if group == "suites":
            return load_suite(name).description.splitlines()[0]
        return _about_format(name) if group == "formats" else ""

    sections = (
        f"{group.title()}\n{columns([['', name, about(group, name)] for name in own])}"
        for group, own in names.items()
    )
    reasons = {
        "unavailable" if group == "agents" else f"unavailable_{group}": it for group, it in broken.items()
    }
    emit(names | reasons, "\n\n".join(sections), as_json)


def _about_format(name: str) -> str:
    from pidm_agents.data.formats.registry import get_format, suffixes_of

    form = get_format(name)
    kinds = [*suffixes_of(name), *["a dataset's folder"] * bool(form.markers)]
    return f"{'reads and writes' if form.writer else 'reads'} {', '.join(kinds)}"
