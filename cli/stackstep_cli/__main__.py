from stackstep_cli.main import main

main()
