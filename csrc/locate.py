"""locate.py WHEEL PATH: prints the folder in which an installed wheel has PATH, quoted for a shell, or nothing."""

import shlex
import sys
from importlib import metadata
from pathlib import Path

wheel, wanted = sys.argv[1:]
for distribution in metadata.distributions(name=wheel):
    for file in distribution.files or ():
        if f"/{file.as_posix()}".endswith(f"/{wanted}"):
            print(shlex.quote(str(Path(file.locate()).resolve()).removesuffix(f"/{wanted}")))
            sys.exit()
