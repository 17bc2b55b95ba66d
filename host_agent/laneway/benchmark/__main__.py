import sys

from laneway.cli import main

sys.argv.insert(1, "bench")
main()
