from sensegate_cloud.cli.main import main

main()
