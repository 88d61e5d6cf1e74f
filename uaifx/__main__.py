"""`python -m uaifx` is the `uaifx` command."""

import sys

from uaifx.cli import main

if __name__ == "__main__":
    sys.exit(main())
