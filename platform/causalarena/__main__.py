from causalarena.cli import main

main()
