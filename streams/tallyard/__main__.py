from tallyard.cli.main import main

main()
