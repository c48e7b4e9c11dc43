"""Say which binary this machine gets, and why."""

from . import library, load

raise SystemExit(library.main(load))
