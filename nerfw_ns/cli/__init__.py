"""The `nerfw` command, with one file for each subcommand. Start at `main.py`."""
