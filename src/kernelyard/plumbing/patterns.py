"""Regular expressions that are compiled at their first use.

An audit defines dozens and uses few, and start-up is a good part of its time.
"""

import re
from typing import Any, AnyStr, cast


class _Deferred:
    def __init__(self, source: str | bytes, flags: int) -> None:
        self._source, self._flags = source, flags

    def __getattr__(self, name: str) -> Any:
        # Kept on the instance, so that this is not called again.
        found = vars(self)[name] = getattr(re.compile(self._source, self._flags), name)
        return found


def pattern(source: AnyStr, flags: int = 0) -> re.Pattern[AnyStr]:
    return cast("re.Pattern[AnyStr]", _Deferred(source, flags))
