"""What every part of the rig needs: verdicts, processes and patience."""

import subprocess
import time


class Failure(Exception):
    """A row did not do what it must, or the rig could not be set up."""


class Skip(Exception):
    """This node cannot run the row; the argument says what it lacks."""


def expect(condition, complaint):
    if not condition:
        raise Failure(complaint)


def call(*command, timeout=120, **options):
    """Run a program that must succeed, and return its output."""
    words = [str(word) for word in command]
    done = subprocess.run(
        words, capture_output=True, text=True, errors="replace", timeout=timeout, **options
    )
    expect(done.returncode == 0, f"{' '.join(words)}: {(done.stderr + done.stdout).strip()}")
    return done.stdout


def wait_for(what, condition, seconds=30, pause=0.05):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        expect(time.monotonic() < deadline, f"waited {seconds} s for {what}")
        time.sleep(pause)
    return result


def stop(process, seconds=20):
    """End a child, by force if need be, and return its status."""
    process.terminate()
    try:
        return process.wait(seconds)
    except subprocess.TimeoutExpired:
        process.kill()
        return process.wait()


def net_of(nid):
    return nid.partition("@")[2]


def is_large(nid):
    return ":" in nid
