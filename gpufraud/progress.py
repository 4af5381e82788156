"""How a long job tells its caller what it is doing. This one only keeps the notes."""


class Progress:
    def __init__(self) -> None:
        self.notes: list[str] = []

    def note(self, text: str) -> None:
        """Something that the user should know about this run."""
        self.notes.append(text)

    def stage(self, name: str) -> None:
        """The job has moved on to this."""

    def trial(self, finished: int, best: float) -> None:
        """The search has finished another trial."""
