from caulk._cli import main

main()
