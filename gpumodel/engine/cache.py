"""Where this user's copies of what can be made again are kept."""

import os
from pathlib import Path

from providers.paths import expand_home


def cache_folder() -> Path:
    cache = os.environ.get("XDG_CACHE_HOME") or expand_home("~/.cache")
    return Path(cache, "gpumodel").absolute()
