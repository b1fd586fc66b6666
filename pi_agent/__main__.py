from pi_agent.cli.main import main

main()
