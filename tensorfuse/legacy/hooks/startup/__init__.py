"""The folder that the runner puts on PYTHONPATH, so that each Python process finds our ``sitecustomize``."""
