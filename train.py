"""The same as `zoo train`."""

import sys

from zoo.cli import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
