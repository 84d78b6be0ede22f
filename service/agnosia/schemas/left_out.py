"""The samples that a command or a route did not use."""

from collections.abc import Sequence

from pydantic import BaseModel, Field


class LeftOut(BaseModel):
    """Samples that were not used, and why."""

    unreadable: list[str] = []
    seen_in_training: int = 0
    duplicates: int = 0
    from_review: int = 0
    known_and_unknown: list[str] = Field([], description="Images that were given as both.")
    not_used: list[str] = Field([], description="Files and folders, each with the reason.")
    remarks: list[str] = Field([], description="How the samples' layout was understood.")

    def notes(self) -> list[str]:
        reasons = [
            (self.not_used, f"Left out:{listing(first_few(self.not_used))}"),
            (
                self.known_and_unknown,
                "Left out, because one image is given as both known and unknown:"
                f"{listing(first_few(self.known_and_unknown))}",
            ),
            (self.unreadable, f"Left out, because they cannot be read:{listing(self.unreadable)}"),
            (self.seen_in_training, f"Left out {self.seen_in_training:,} that training saw."),
            (self.duplicates, f"Left out {self.duplicates:,} repeats and near-duplicates."),
            (self.from_review, f"Left out {self.from_review:,} from the review queue, as biased."),
        ]
        return self.remarks + [note for applies, note in reasons if applies]


def first_few(names: Sequence[str], most: int = 20) -> list[str]:
    return [*names] if len(names) <= most else [*names[:most], f"and {len(names) - most:,} more"]


def listing(names: list[str]) -> str:
    """Format names for a note, one a line."""
    return "".join(f"\n  {name}" for name in names)
