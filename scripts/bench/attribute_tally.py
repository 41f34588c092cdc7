"""Counts the right, missed and wrong attributes of fields, for the classifier's benchmarks."""

from dataclasses import dataclass, field

from sensegate_models.attributes.vocabulary import OTHER


@dataclass
class AttributeTally:
    """The outcome over some messages. `missed` and `wrong` describe each error."""

    right: int = 0
    missed: list[str] = field(default_factory=list)
    wrong: list[str] = field(default_factory=list)

    @property
    def recall(self) -> float:
        return self.right / max(self.right + len(self.missed), 1)

    @property
    def precision(self) -> float:
        return self.right / max(self.right + len(self.wrong), 1)

    def count(self, name: str, label: str, answer: str) -> None:
        """A field that is given another attribute than its own is both missed and wrong."""
        if label == answer:
            self.right += label != OTHER
            return
        if label != OTHER:
            self.missed.append(f"{name}: {label}")
        if answer != OTHER:
            self.wrong.append(f"{name} as {answer}")

    def report(self, counted: str, with_errors: bool) -> None:
        """Print the figures for what was `counted`, such as "fields", after any errors."""
        if with_errors:
            print(*(f"missed {one}" for one in self.missed), sep="\n")
            print(*(f"wrong  {one}" for one in self.wrong), sep="\n")
        total = self.right + len(self.missed)
        print(f"{self.recall:.1%} of {total} {counted} right, at {self.precision:.1%} precision")
