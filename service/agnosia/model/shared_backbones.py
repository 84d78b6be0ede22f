"""CPU sessions for the models of one server, which load a common backbone once."""

import hashlib
import threading
from typing import Any
from weakref import WeakValueDictionary

from agnosia.model.graph_split import JOINT, split
from agnosia.model.sessions import cpu_session_in_one_arena


class SharedBackbones:
    """Reuses a backbone's session while any model still runs it."""

    def __init__(self) -> None:
        self._sessions: WeakValueDictionary[tuple[bytes, int], Any] = WeakValueDictionary()
        self._lock = threading.Lock()

    def start_session(self, graph: bytes, threads: int, *, frugal: bool) -> Any:
        """Start a graph's session. A `frugal` one has several threads only if that costs nothing.

        A session for several threads holds the weights once more, to answer lone requests sooner.
        """
        parts = split(graph)
        backbone_graph = parts.backbone if parts else graph
        digest = hashlib.sha256(backbone_graph).digest()
        with self._lock:
            if frugal and (digest, threads) not in self._sessions:
                threads = 1
            if (backbone := self._sessions.get((digest, threads))) is None:
                backbone = cpu_session_in_one_arena(backbone_graph, threads)
                self._sessions[digest, threads] = backbone
        if parts is None:
            return backbone
        return _ChainedSession(backbone, cpu_session_in_one_arena(parts.head, 1))


class _ChainedSession:
    """The part of InferenceSession that the engine uses on a CPU."""

    def __init__(self, backbone: Any, head: Any) -> None:
        self._backbone, self._head = backbone, head
        self.get_outputs = head.get_outputs

    def run(self, names: list[str], inputs: dict[str, Any]) -> Any:
        (pooled,) = self._backbone.run([JOINT], inputs)
        return self._head.run(names, {JOINT: pooled})
