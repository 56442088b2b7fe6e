from softcount.cli.app import main

main()
