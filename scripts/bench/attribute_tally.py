"""Counts the right, missed and wrong attributes of fields, for the classifier's benchmarks."""

from scripts.bench.devices import Tally

from sensegate_models.attributes.vocabulary import OTHER


class AttributeTally(Tally):
    """A field that is given another attribute than its own is both missed and wrong."""

    def count(self, name: str, label: str, answer: str) -> None:
        if label == answer:
            self.right += label != OTHER
            return
        if label != OTHER:
            self.missed.append(f"{name}: {label}")
        if answer != OTHER:
            self.wrong.append(f"{name} as {answer}")

    def report(self, with_errors: bool) -> None:
        if with_errors:
            print(*(f"missed {one}" for one in self.missed), sep="\n")
            print(*(f"wrong  {one}" for one in self.wrong), sep="\n")
        total = self.right + len(self.missed)
        print(f"{self.recall:.1%} of {total} fields right, at {self.precision:.1%} precision")
