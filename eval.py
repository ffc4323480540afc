"""The same as `zoo eval`."""

import sys

from zoo.cli import main

if __name__ == "__main__":
    main(["eval", *sys.argv[1:]])
