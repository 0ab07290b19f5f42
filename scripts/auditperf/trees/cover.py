"""A cover letter: the text that its author wrote, and the summary that git writes."""

import re
from dataclasses import dataclass, replace

PLACEHOLDER = re.compile(r"\*\*\* (?:SUBJECT|BLURB) HERE \*\*\*")
_AUTHOR = re.compile(r"^\S.* \((\d+)\):\n  ", re.M)
_COUNT = re.compile(r"^Subject: \[[^]]*/(\d+)\]", re.M)
_PREFIX = re.compile(r"^Subject: \[[^]]*\]", re.M)


@dataclass(frozen=True)
class Cover:
    header: str
    text: str
    summary: str
    """The shortlog and the diffstat."""

    @classmethod
    def parse(cls, letter: str) -> "Cover":
        header, _, body = letter.partition("\n\n")
        # The shortlog is the last run of authors whose patches add up to the whole series.
        start, unaccounted = len(body), int(next(iter(_COUNT.findall(header)), 1))
        for author in reversed(list(_AUTHOR.finditer(body))):
            if unaccounted > 0:
                start, unaccounted = author.start(), unaccounted - int(author[1])
        return cls(header, body[:start].strip("\n"), body[start:])

    def renewed(self, generated: "Cover") -> "Cover":
        """This letter with the patch count and summary of one that git has just made."""
        prefix = _PREFIX.findall(generated.header)[0]
        header = _PREFIX.sub(lambda _: prefix, self.header)
        return replace(self, header=header, summary=generated.summary)

    def __str__(self) -> str:
        return f"{self.header}\n\n{self.text}\n\n{self.summary}"
