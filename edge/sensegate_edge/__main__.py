from sensegate_edge.cli.main import main

main()
