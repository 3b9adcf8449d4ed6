from tests.cuda.plugin import emulator  # noqa: F401
