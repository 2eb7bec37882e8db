"""``python -m torchbelief``, which is how torchrun starts the command line."""

from torchbelief.cli import main

if __name__ == "__main__":
    main()
