"""`python -m invprob` is the `invprob` command."""

import sys

from invprob.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
