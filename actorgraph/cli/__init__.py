"""The `actorgraph` command."""
