"""``python -m tensorfuse``."""

import sys

from tensorfuse.cli import main

if __name__ == "__main__":
    sys.exit(main())
