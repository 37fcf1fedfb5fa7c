"""A pool of devices behind TVM's RPC tracker."""

from dataclasses import dataclass

from tvm import rpc

#: After this many seconds a trial is given up, and its server takes the device back.
TRIAL_SECONDS = 120


@dataclass(frozen=True)
class Tracker:
    """The servers that have registered with a tracker under one key."""

    host: str
    port: int
    key: str

    @classmethod
    def parse(cls, text: str) -> "Tracker":
        """From ``host:port:key``."""
        host, port, key = [*text.split(":", 2), "", ""][:3]
        if not (host and key and port.isdecimal() and 0 < int(port) < 2**16):
            raise ValueError(f"tune: tracker must be HOST:PORT:KEY, not {text!r}")
        return cls(host, int(port), key)

    def servers(self) -> int:
        """How many servers there are now. Raises ConnectionError if there is none."""
        where = f"the tracker at {self.host}:{self.port}"
        try:
            known = rpc.connect_tracker(self.host, self.port).summary()["server_info"]
        except (OSError, RuntimeError) as error:
            raise ConnectionError(f"tune: cannot reach {where}: {error}") from None
        count = sum(server["key"] == f"server:{self.key}" for server in known)
        if count == 0:
            raise ConnectionError(f"tune: {where} has no server with the key {self.key!r}")
        return count

    def request(self) -> rpc.RPCSession:
        """Wait for a free server."""
        tracker = rpc.connect_tracker(self.host, self.port)
        return tracker.request(self.key, session_timeout=TRIAL_SECONDS)
