"""What one benchmark process is asked to run."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Job:
    who: str  # A name in contenders.VIEWS.
    variant: str = ""  # An algorithm, or a peer's own option.
    limits: tuple[tuple[int, int], ...] = ((5000, 60),)  # Amount and seconds.
    clients: int = 500
    refused: bool = False  # Every timed request must be refused; otherwise none may be.
    log: bool = False
    embedded: bool = False
    signed_in: bool = False
    callers: int = 0  # Concurrent callers under ASGI; 0 means WSGI.
    direct: bool = False  # Call the view without Django's handler.
    covered: bool = True
    new_paths: bool = False
    policies: int = 0
    customers: int = 0
    prefill: int = 0
    block: int = 100  # Requests in one turn.
    servers: dict = field(default_factory=dict, compare=False)
