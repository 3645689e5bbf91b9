"""i6_core starts RETURNN by this file of its checkout. This one starts the RETURNN that pip has installed."""

import sys

from returnn.__main__ import main

if __name__ == "__main__":
    main(sys.argv)
