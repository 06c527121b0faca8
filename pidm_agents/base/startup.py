"""``python -m pidm_agents`` starts with the current folder on the import path. Importing this takes it off.

It runs before any library is imported, so it uses only what Python itself has loaded by then.
"""

import os
import sys

if (
    sys.orig_argv[-len(sys.argv) :][:1] in (["pidm_agents"], ["-mpidm_agents"])
    and not (sys.flags.isolated or getattr(sys.flags, "safe_path", False))
    and not __file__.startswith(os.sep.join([sys.path[0], "pidm_agents", ""]))  # noqa: PTH118  (a clone)
):
    del sys.path[0]
