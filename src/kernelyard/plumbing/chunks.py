"""Streams of bounded pieces. `head_start` waits for this module, so it imports little."""

import threading
from collections import deque
from collections.abc import Iterator

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

Chunk = bytes | bytearray
"""libdeflate gives the latter, and copying it would add a tenth to inflating."""

CHUNK = 2 << 20
PACKED_CHUNK = CHUNK // 4
"""Its output, three or four times as much, is a chunk. Each one costs a wait for the GIL."""


def decompressed(unpacker: "Any", pieces: Iterator[bytes], most: int = CHUNK) -> Iterator[bytes]:
    """For anything with the interface of `bz2.BZ2Decompressor`. No chunk is empty."""
    piece = next(pieces, b"")
    while True:
        if chunk := unpacker.decompress(piece, most):
            yield chunk
        if unpacker.eof:
            return
        piece = next(pieces, b"") if unpacker.needs_input or not chunk else b""
        if not (piece or chunk):
            return


class Ahead:
    """The same chunks, which another thread starts to make at once, `lead` ahead at most."""

    def __init__(self, chunks: Iterator[bytes], lead: int) -> None:
        self._made: deque[bytes | Exception] = deque()
        self._ready, self._room = threading.Semaphore(0), threading.Semaphore(lead)
        self._is_wanted = True
        threading.Thread(target=self._make, args=(chunks,), daemon=True).start()

    def _make(self, chunks: Iterator[bytes]) -> None:
        try:
            while self._room.acquire() and self._is_wanted and (chunk := next(chunks, b"")):
                self._made.append(chunk)
                self._ready.release()
            self._made.append(b"")
        except Exception as error:
            self._made.append(error)
        self._ready.release()

    def __iter__(self) -> Iterator[bytes]:
        try:
            while self._ready.acquire() and (item := self._made.popleft()):
                if isinstance(item, Exception):
                    raise item
                self._room.release()
                yield item
        finally:
            self._is_wanted = False
            self._room.release()
