"""Where this user's copies of what can be made again are kept."""

import os
from pathlib import Path


def cache_folder() -> Path:
    # Unlike Path.home, this does not raise for a container's user who has no home.
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    return Path(cache, "gpumodel").absolute()
