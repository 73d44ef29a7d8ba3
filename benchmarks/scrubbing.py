"""The CPU time that scrubbing takes, for each MB of the text files that are given."""

import sys
import time
from pathlib import Path

from misstep.records.marks import Marks
from misstep.records.scrub import Scrubber
from misstep.records.spellings import as_bytes, usual_spellings

SECRETS = ["0f3a9c1d7b5e4f60a8c2d4e6f8091b3d", 'pa"ss-word-4711']
PIECE = 2048


def milliseconds_per_mb(work, texts):
    for text in texts:
        work(text)
    began = time.process_time()
    for text in texts:
        work(text)
    return (time.process_time() - began) * 1e9 / sum(map(len, texts))


def main():
    whole = "".join(Path(name).read_text("utf-8", "replace") for name in sys.argv[1:])
    pieces = [whole[at : at + PIECE] for at in range(0, len(whole), PIECE)]
    rows = [whole[at : at + 32 * PIECE] for at in range(0, len(whole), 32 * PIECE)]
    marks = Marks("salt").adding(map(as_bytes, usual_spellings(SECRETS[0])))
    scrubbers = {
        "no secret": Scrubber(),
        "two secrets": Scrubber(SECRETS),
        "an earlier key": Scrubber([], marks),
    }
    print(f"{len(whole) / 1e6:.0f} MB. Milliseconds of CPU for each MB:")
    for name, scrub in scrubbers.items():
        look, change = milliseconds_per_mb(scrub.suspects, rows), milliseconds_per_mb(scrub, pieces)
        print(f"  {name:<16}the look at each row {look:5.1f}   scrubbing pieces of 2 kB {change:5.1f}")


if __name__ == "__main__":
    main()
