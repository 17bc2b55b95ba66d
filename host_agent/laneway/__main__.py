from laneway.cli.entry import main

main()
