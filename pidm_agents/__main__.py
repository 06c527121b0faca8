"""``python -m pidm_agents`` is the ``pidm`` command."""

from pidm_agents.cli.main import main

raise SystemExit(main())
