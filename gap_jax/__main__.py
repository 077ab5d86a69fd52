"""`python -m gap_jax` is `gap-jax`."""

import sys

from gap_jax.cli import main

if __name__ == "__main__":
    sys.exit(main())
