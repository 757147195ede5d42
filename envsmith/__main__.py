from envsmith.cli.main import main

main()
