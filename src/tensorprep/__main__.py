"""`python -m tensorprep`."""

from tensorprep.cli import main

if __name__ == "__main__":
    main()
