import sys

from laneway.cli.entry import main

sys.argv.insert(1, "bench")
main()
