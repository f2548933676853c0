"""`python -m actorgraph` is the `actorgraph` command."""

import sys

from actorgraph.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
