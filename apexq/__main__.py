from apexq.cli import main

main()
