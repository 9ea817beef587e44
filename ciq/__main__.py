from ciq.cli import main

main()
