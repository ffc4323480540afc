"""Run a command, and print the memory of all its processes each minute: python -m scripts.watch_memory COMMAND..."""

import contextlib
import itertools
import subprocess
import sys

import psutil


def main(command: list[str]) -> None:
    with subprocess.Popen(command) as process:
        for minute in itertools.count(1):
            with contextlib.suppress(subprocess.TimeoutExpired):
                sys.exit(process.wait(60))
            with contextlib.suppress(psutil.NoSuchProcess):
                processes = [root := psutil.Process(process.pid), *root.children(recursive=True)]
                megabytes = " + ".join(f"{member.memory_info().rss / 1e6:,.0f}" for member in processes)
                print(f"Minute {minute}: resident memory {megabytes} MB, {root.num_fds()} open files", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
