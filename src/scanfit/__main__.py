from scanfit.cli import main

main()
