"""The delays and timeouts of model calls."""

from dataclasses import astuple, dataclass


@dataclass(frozen=True)
class Timing:
    """Delays and timeouts in seconds. With the defaults, an unreachable or silent server stops the run within 25 s."""

    first_reply_wait: float = 0.25
    """The maximum time that other requests wait for the first reply."""
    backoff: float = 0.2
    max_backoff: float = 3.0
    max_overload_backoff: float = 10.0
    """The maximum backoff while a server rejects all calls as rate-limited or overloaded."""
    long_retry_after: float = 5.0
    """A Retry-After of at least this indicates a quota, and pauses all requests."""
    attempt_timeout: float = 600.0
    """The deadline of one attempt, unless the user sets another."""
    flex_timeout: float = 900.0
    """The deadline of one attempt in the flex service tier, whose latency is unpredictable."""
    min_stall_timeout: float = 20.0
    """The minimum duration of an attempt before it counts as stalled."""
    poll_interval: float = 0.25
    idle_timeout: float = 4.0
    """The time without any response after which the server is probed."""
    probe_timeout: float = 5.0
    exclusive_probe_timeout: float = 10.0
    """The timeout of the last probe, which is sent while no other call is active."""
    unreachable_timeout: float = 5.0
    """How long to retry an address that has never accepted a connection."""
    error_timeout: float = 18.0
    """How long to retry while all calls fail."""
    quota_timeout: float = 130.0
    """How long to retry while a server returns only 429, 503 or 529: two one-minute quota windows."""

    def scaled(self, factor: float) -> Timing:
        return Timing(*(seconds * factor for seconds in astuple(self)))
