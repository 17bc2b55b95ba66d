import sys

from laneway.cli.main import main

sys.argv.insert(1, "bench")
main()
