from labrc.cli import main

main()
