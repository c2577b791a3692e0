from fastcbm.cli import main

main()
