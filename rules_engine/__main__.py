from rules_engine.cli import main

main()
