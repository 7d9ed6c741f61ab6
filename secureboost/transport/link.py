"""One end of a conversation: whole messages, in order, over a stream of bounded frames.

A thread reads frames into the inbox and gRPC drains the outbox. Both queues are bounded, so a fast sender
waits for a slow receiver, and every wait ends when the stream does or its deadline passes.
"""

import copy
import queue
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar, cast

import grpc
from google.protobuf.message import DecodeError
from google.protobuf.message import Message as Body

from secureboost import limits
from secureboost.errors import LinkError, ProtocolError, SecureBoostError
from secureboost.transport import federation_pb2 as wire

PROTOCOL_VERSION = "2"
VERSION_HEADER = "secureboost-protocol"
SERVICE = wire.DESCRIPTOR.services_by_name["PassiveParty"].full_name
METHOD = "Converse"

# Keepalives find a dead peer within a minute. This is for one that lives but says nothing, and has to
# cover the slowest other party's level.
SILENCE_SECONDS = 3600.0
_POLL_SECONDS = 0.2
_QUEUED_FRAMES = 32

_FIELDS = {
    field.message_type.name: field.name for field in wire.Message.DESCRIPTOR.fields if field.message_type
}

Expected = TypeVar("Expected", bound=Body)


class HungUpError(LinkError):
    """The other end closed the stream in good order."""


class _Frames:
    """A bounded queue made of two simple ones, since `queue.Queue`'s locks add a quarter to a round trip."""

    def __init__(self) -> None:
        self._frames: queue.SimpleQueue[wire.Frame | None] = queue.SimpleQueue()
        self._room: queue.SimpleQueue[None] = queue.SimpleQueue()
        for _ in range(_QUEUED_FRAMES):
            self._room.put(None)

    def put(self, frame: wire.Frame, timeout: float) -> None:
        """Raises `queue.Empty` if no room comes free."""
        self._room.get(timeout=timeout)
        self._frames.put(frame)

    def get(self, timeout: float | None = None) -> wire.Frame | None:
        if (frame := self._frames.get(timeout=timeout)) is not None:
            self._room.put(None)
        return frame

    def wake(self) -> None:
        self._frames.put(None)

    def empty(self) -> bool:
        return self._frames.empty()


class Link:
    def __init__(self, name: str) -> None:
        self.name = name
        self.silence_seconds = SILENCE_SECONDS
        self.bytes_sent = self.bytes_received = 0
        # For the audit: hears each whole message, and whether this end received it.
        self.tap: Callable[[wire.Message, bool], None] | None = None
        # For the audit too: they hear what a sealed task opens at a passive party's end.
        self.opening_taps: list[Callable[[Any], None]] = []
        self._inbox, self._outbox = _Frames(), _Frames()
        self._failure: SecureBoostError | None = None
        self._closed = False

    @property
    def bytes_on_wire(self) -> int:
        return self.bytes_sent + self.bytes_received

    def tell(self, body: Body) -> None:
        message = wire.Message()
        getattr(message, _FIELDS[body.DESCRIPTOR.name]).CopyFrom(body)
        self._send_message(message)

    def expect(self, *kinds: type[Expected]) -> Expected:
        body = self._receive_body()
        if not isinstance(body, kinds):
            raise self._out_of_order(" or ".join(kind.__name__ for kind in kinds))
        return body

    def send(self, data: bytes) -> None:
        self._send_message(wire.Message(blob=data))

    def receive(self) -> bytes:
        body = self._receive_body()
        if not isinstance(body, bytes):
            raise self._out_of_order("a blob")
        return body

    def send_run(self, blobs: Iterable[bytes]) -> None:
        for blob in blobs:
            self.send(blob)
        self.tell(wire.Done())

    def receive_run(self) -> Iterator[bytes]:
        while isinstance(body := self._receive_body(), bytes):
            yield body
        if not isinstance(body, wire.Done):
            raise self._out_of_order("a blob or Done")

    def close(self) -> None:
        """End the stream after what has been sent, and wake every thread that waits on it."""
        self._closed = True
        for frames in self._outbox, self._inbox:
            frames.wake()

    def outgoing(self) -> Iterator[wire.Frame]:
        """The frames for gRPC to send."""
        while not (self._closed and self._outbox.empty()) and (frame := self._outbox.get()) is not None:
            yield frame

    def attach(
        self, incoming: Iterable[wire.Frame], explain: Callable[[grpc.RpcError], SecureBoostError]
    ) -> None:
        threading.Thread(target=self._read, args=(incoming, explain), daemon=True).start()

    def _read(
        self, incoming: Iterable[wire.Frame], explain: Callable[[grpc.RpcError], SecureBoostError]
    ) -> None:
        try:
            for frame in incoming:
                self._put(self._inbox, frame)
            self._failure = HungUpError(f"{self.name} ended the conversation")
        except grpc.RpcError as error:
            self._failure = explain(error)
        except SecureBoostError as error:
            self._failure = copy.copy(error)
        self._inbox.wake()

    def _put(self, frames: _Frames, frame: wire.Frame) -> None:
        deadline = time.monotonic() + self.silence_seconds
        while True:
            self._check(deadline)
            try:
                return frames.put(frame, timeout=_POLL_SECONDS)
            except queue.Empty:
                continue

    def _take(self) -> wire.Frame:
        deadline = time.monotonic() + self.silence_seconds
        while True:
            try:
                if (frame := self._inbox.get(timeout=_POLL_SECONDS)) is not None:
                    return frame
            except queue.Empty:
                pass
            # Frames that arrived before the stream ended are still to be read.
            if self._closed or self._inbox.empty():
                self._check(deadline)

    def _check(self, deadline: float) -> None:
        if self._failure:
            # Raising the kept error would tie this link to the run's arrays through the traceback.
            raise copy.copy(self._failure)
        if self._closed:
            raise LinkError(f"the conversation with {self.name} is closed")
        if time.monotonic() > deadline:
            raise LinkError(f"{self.name} has not answered for {self.silence_seconds:.0f} seconds")

    def _send_message(self, message: wire.Message) -> None:
        data = message.SerializeToString()
        self.bytes_sent += len(data)
        if self.tap is not None:
            self.tap(message, False)
        for start in range(0, len(data), limits.FRAME_BYTES):
            end = start + limits.FRAME_BYTES
            self._put(self._outbox, wire.Frame(data=data[start:end], more=end < len(data)))

    def _receive_body(self) -> Body | bytes | None:
        # Each reading of a frame's data copies it, and joining a single piece does not.
        pieces, size = [], 0
        while True:
            frame = self._take()
            pieces.append(frame.data)
            size += len(pieces[-1])
            if size > limits.MESSAGE_BYTES:
                raise ProtocolError(f"a message is larger than {limits.MESSAGE_BYTES >> 20} MiB")
            if not frame.more:
                break
            if not pieces[-1]:
                raise ProtocolError("a message has an empty frame")
        self.bytes_received += size
        message = parse(wire.Message, b"".join(pieces))
        if self.tap is not None:
            self.tap(message, True)
        field = message.WhichOneof("body")
        return cast(Body | bytes, getattr(message, field)) if field else None

    def _out_of_order(self, expected: str) -> ProtocolError:
        return ProtocolError(f"a message from {self.name} is out of order: expected {expected}")


def parse(kind: type[Expected], data: bytes) -> Expected:
    try:
        return kind.FromString(data)
    except DecodeError:
        raise ProtocolError("a message is not valid protobuf") from None
