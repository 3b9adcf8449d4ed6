"""A regular package, so that another project's `tests` in the environment is not imported in its place."""
