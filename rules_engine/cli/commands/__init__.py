"""One module per command, each named for its command. They import the engine only when run, to keep `--help` quick."""
