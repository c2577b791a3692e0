from fastcbm.cli import main  # type: ignore[import-not-found]

main()
