"""How the tests in Python wait: for a condition, and never for a time."""

import time

PATIENCE = 120  # seconds; only a hang reaches it


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.01)
    return value
