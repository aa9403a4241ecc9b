"""What one benchmark process is asked to run."""

from dataclasses import dataclass, field

ROUTES = 200


@dataclass(frozen=True)
class Job:
    """By default: one limit, default settings, and a new id in the path of each request."""

    who: str  # A name in ours.CONTENDERS or peers.CONTENDERS.
    variant: str = ""  # An algorithm, or a peer's own option.
    limits: tuple[tuple[int, int], ...] = ((5000, 60),)  # Amount and seconds.
    clients: int = 500
    refused: bool = False  # Every timed request must be refused; otherwise none may be.
    log: bool = True
    store: str = "redis"  # Or "embedded", "cluster", "postgresql" or "mariadb".
    is_distant: bool = False  # Redis is a millisecond away.
    framework: str = ""  # "drf" or "ninja" for their views.
    signed_in: bool = False
    callers: int = 0  # Concurrent callers under ASGI; 0 means WSGI.
    direct: bool = False  # Call the view without Django's handler.
    covered: bool = True
    policies: int = 0  # Others, which cover nothing that is requested.
    customers: int = 0
    prefill: int = 0
    block: int = 200  # Requests in one turn.
    servers: dict = field(default_factory=dict, compare=False)
