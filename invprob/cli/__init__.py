"""The `invprob` command."""
