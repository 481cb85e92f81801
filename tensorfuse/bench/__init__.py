"""Time programs on every backend. The command line is in ``tensorfuse.cli.bench``."""
