from headtrace.cli.main import main

main()
