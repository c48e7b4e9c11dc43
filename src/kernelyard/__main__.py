"""`python -m kernelyard`."""

from kernelyard.cli import main

raise SystemExit(main())
