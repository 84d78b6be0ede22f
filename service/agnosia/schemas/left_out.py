"""The samples that a command or a route did not use."""

from pydantic import BaseModel


class LeftOut(BaseModel):
    """Samples that were not used, and why."""

    unreadable: list[str] = []
    seen_in_training: int = 0
    duplicates: int = 0
    from_review: int = 0

    def notes(self) -> list[str]:
        reasons = [
            (self.unreadable, f"Left out, because they cannot be read:{listing(self.unreadable)}"),
            (self.seen_in_training, f"Left out {self.seen_in_training:,} that training saw."),
            (self.duplicates, f"Left out {self.duplicates:,} repeats and near-duplicates."),
            (self.from_review, f"Left out {self.from_review:,} from the review queue, as biased."),
        ]
        return [note for applies, note in reasons if applies]


def listing(names: list[str]) -> str:
    """Format names for a note, one a line."""
    return "".join(f"\n  {name}" for name in names)
