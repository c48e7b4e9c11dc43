"""Say which binary this machine gets, and why."""

from . import LoadError, library, load

try:
    load()
except LoadError as error:
    raise SystemExit(str(error)) from None
raise SystemExit(library.main())
