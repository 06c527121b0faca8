"""``python -m pidm_agents`` is the ``pidm`` command."""

import pidm_agents.base.startup  # noqa: F401
from pidm_agents.cli.main import main

raise SystemExit(main())
