"""A package, so that the `served` fixture ends with this folder and not with the run."""
