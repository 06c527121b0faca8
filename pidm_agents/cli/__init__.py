"""The `pidm` command."""
