from rayirl.cli.main import main

main()
