import time


def wait_until(condition, description, timeout=120, interval=0.2):
    """Poll `condition()` and return its first truthy result. Raise `TimeoutError` after `timeout` seconds."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"timed out after {timeout} s waiting for {description}")
        time.sleep(interval)
    return result
