import subprocess
import time


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def processes_naming(text):
    listing = subprocess.run(
        ["ps", "-Aww", "-o", "args="], capture_output=True, text=True, errors="replace", check=True
    )
    return [line for line in listing.stdout.splitlines() if str(text) in line]
