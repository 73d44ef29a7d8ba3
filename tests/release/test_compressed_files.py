import bz2
import gzip
import io
import lzma
import random
import subprocess
import tarfile
import zipfile
import zlib

import pytest

from misstep.records.compression import compress
from misstep.records.scrub import Scrubber
from misstep.release import compressed
from misstep.release.compressed import Unpacker, holds_private

KEY = b"sk-" + b"k" * 30
FILLER = b"".join(b"setting %d = %d\n" % (n, n * n) for n in range(300))


def zipped(data, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(file := io.BytesIO(), "w", method) as archive:
        archive.writestr("first", FILLER)
        archive.writestr("second", data)
    return file.getvalue()


def tarred(data):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w") as archive:
        info = tarfile.TarInfo("member")
        info.size = len(data)
        archive.addfile(info, io.BytesIO(data))
    return file.getvalue()


FORMS = {
    "gzip": gzip.compress,
    "two gzip members": lambda data: gzip.compress(FILLER) + gzip.compress(data),
    "gzip that breaks off": lambda data: gzip.compress(data)[:-6],
    "a loose git object": lambda data: zlib.compress(b"blob %d\0" % len(data) + data, 1),
    "zip": zipped,
    "zip of bzip2": lambda data: zipped(data, zipfile.ZIP_BZIP2),
    "bzip2": bz2.compress,
    "xz": lzma.compress,
    "zstd": compress,
    "zip in tar in gzip": lambda data: gzip.compress(tarred(zipped(data))),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_key_is_found_inside_compressed_data_and_other_text_is_kept(form):
    with_key = FORMS[form](FILLER + KEY + b"\n" + FILLER)
    assert KEY not in with_key and holds_private(with_key, Scrubber())
    assert not holds_private(FORMS[form](FILLER), Scrubber())


@pytest.mark.parametrize("by_place", ["true", "false"])
def test_every_version_in_a_git_pack_is_read_whole(tmp_path, by_place):
    def git(*arguments):
        settings = ["user.name=t", "user.email=t@example.invalid", f"repack.useDeltaBaseOffset={by_place}"]
        command = ["git", *(word for each in settings for word in ("-c", each)), *arguments]
        subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)

    versions = [FILLER + b"token " + KEY[:20] + b"\n" + FILLER, FILLER + b"token " + KEY + b"\n"]
    git("init")
    for content in versions:
        (tmp_path / "settings").write_bytes(content)
        git("add", ".")
        git("commit", "-m", "Change it")
    git("repack", "-a", "-d", "-f")
    (pack,) = tmp_path.glob(".git/objects/pack/*.pack")
    assert set(versions) <= set(Unpacker().layers(pack.read_bytes()))
    assert holds_private(pack.read_bytes(), Scrubber())


def test_what_cannot_be_searched_counts_as_private(monkeypatch):
    assert holds_private(zipped(FILLER, zipfile.ZIP_LZMA), Scrubber())
    assert holds_private(b"7z\xbc\xaf\x27\x1c" + FILLER, Scrubber())
    monkeypatch.setattr(compressed, "MOST_BYTES", 2**16)
    assert holds_private(gzip.compress(bytes(2**17)), Scrubber())


def test_bytes_that_only_look_like_a_stream_are_kept():
    assert not holds_private(random.Random(0).randbytes(2**21) + b"x^2 BZh PACK\0\0\0\2 PK\3\4", Scrubber())
