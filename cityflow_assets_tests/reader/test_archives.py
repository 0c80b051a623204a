import gzip
import io
import tarfile
import zipfile
from contextlib import suppress
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cityflow_assets.core.errors import BadData
from cityflow_assets.reader import archives
from cityflow_assets_tests.reader.test_reader import CLEAN, EXPECTED, ORDERS, read, seeded

DATA = CLEAN.encode()


def zipped(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, data in members.items():
            archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def tarred(members):
    """A member given as text is a link to that path."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, data in members.items():
            info = tarfile.TarInfo(name)
            if isinstance(data, str):
                info.type, info.linkname, data = tarfile.SYMTYPE, data, b""
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))
    return buffer.getvalue()


PACKERS = {"a.ZIP": zipped, "a.tar": tarred, "a.tgz": lambda members: gzip.compress(tarred(members), mtime=0)}
PACKERS["a.tar.gz"] = PACKERS["a.tgz"]


@pytest.mark.parametrize("name", PACKERS)
def test_members_are_read_in_name_order_and_litter_is_not(tmp_path, name):
    members = {
        "b.csv.gz": gzip.compress(b"store;amount\nb;2,5\n"),
        "c.zip": zipped({"d.json": b'{"store": "d", "amount": 4}'}),
        "a.csv": b"store,amount\na,1.5\n",
        "._a.csv": b"\0\5",
        "__MACOSX/a.csv": b"\0\5",
        "README.txt": b"Our orders",
    }
    columns = "source_member, source_row, source_line, amount"
    staged, rows = read(tmp_path, PACKERS[name](members), name=name, columns=columns)
    assert rows == [("a.csv", 1, 2, 1.5), ("b.csv.gz", 2, 2, 2.5), ("c.zip/d.json", 3, 1, 4)]
    assert staged.skipped_parts == ["README.txt"]


def test_a_gzipped_file_has_no_member(tmp_path):
    _, rows = read(tmp_path, gzip.compress(DATA), name="a.csv.gz", columns="source_member, order_id")
    assert rows == [(None, order_id) for order_id, _, _ in EXPECTED]


def test_a_glob_picks_members(tmp_path):
    archive = zipped({"export/Orders-1.csv": DATA, "export/staff.csv": b"name\nx\n"})
    assert read(tmp_path, archive, replace(ORDERS, member="orders-*.csv"), "a.zip")[1] == EXPECTED
    with pytest.raises(BadData, match=r"a\.zip holds no file that matches \*\.tsv"):
        read(tmp_path, archive, replace(ORDERS, member="*.tsv"), "a.zip")
    with pytest.raises(BadData, match=r"export/staff\.csv in a\.zip has no column"):
        read(tmp_path, archive, name="a.zip")


@pytest.mark.parametrize("name", PACKERS)
def test_nothing_is_written_or_read_outside_the_folder(tmp_path, name):
    folder = tmp_path / "in"
    folder.mkdir()
    members = {"../up.csv": DATA, str(tmp_path / "absolute.csv"): DATA}
    links = {} if name == "a.ZIP" else {"link.csv": str(tmp_path / name)}
    (tmp_path / name).write_bytes(PACKERS[name](members | links))
    with archives.unpacked(tmp_path / name, scratch=folder) as unpacked:
        assert [(member.path.parents[1], member.path.read_bytes()) for member in unpacked] == [(folder, DATA)] * 2
    assert {path.name for path in tmp_path.iterdir()} == {"in", name}


def test_a_tar_cut_between_members_is_refused(tmp_path):
    with pytest.raises(BadData, match="truncated"):
        read(tmp_path, tarred({"a.csv": DATA, "b.csv": DATA})[:1024], name="a.tar")


@pytest.mark.parametrize("name", ["a.ZIP", "a.tgz"])
@seeded
@given(at=st.integers(0, 400), byte=st.binary(min_size=1, max_size=1), cut=st.booleans())
def test_a_damaged_archive_is_refused_or_whole(tmp_path, name, at, byte, cut):
    data = PACKERS[name]({"a.csv": DATA, "b.csv": DATA})
    at %= len(data)
    (tmp_path / name).write_bytes(data[:at] + (b"" if cut else byte + data[at + 1 :]))
    try:
        with archives.unpacked(tmp_path / name, scratch=tmp_path) as members:
            assert [member.path.read_bytes() for member in members] == [DATA, DATA]
    except BadData as refusal:
        assert name in str(refusal)


def test_no_damage_to_a_zips_list_hides_a_member(tmp_path):
    data = zipped({"a.csv": DATA, "b.csv": DATA})
    for at in range(data.index(b"PK\1\2"), len(data)):
        for byte in b"\0./3\x0c\xff":
            (tmp_path / "a.zip").write_bytes(data[:at] + bytes([byte]) + data[at + 1 :])
            with suppress(BadData), archives.unpacked(tmp_path / "a.zip", scratch=tmp_path) as members:
                assert [(each.name, each.path.read_bytes()) for each in members] == [("a.csv", DATA), ("b.csv", DATA)]


def test_a_cut_zip_is_not_mistaken_for_the_zip_inside_it(tmp_path):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("a.zip", zipped({"a.csv": DATA}))
        archive.writestr("b.csv", DATA)
    with pytest.raises(BadData, match="truncated"):
        read(tmp_path, buffer.getvalue()[:-30], name="year.zip")


@pytest.mark.parametrize("name", PACKERS)
@pytest.mark.parametrize(("limit", "cause"), [("MAX_UNPACKED_BYTES", "unpacks to more"), ("MAX_MEMBERS", "members")])
def test_limits(tmp_path, monkeypatch, name, limit, cause):
    monkeypatch.setattr(archives, limit, 1)
    with pytest.raises(BadData, match=cause):
        read(tmp_path, PACKERS[name]({"a.csv": DATA, "b.csv": DATA}), name=name)


def test_an_implausible_ratio_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(archives, "RATIO_ALLOWANCE_BYTES", 2**20)
    with pytest.raises(BadData, match="limit for an archive of its size"):
        read(tmp_path, gzip.compress(bytes(2**22)), name="a.csv.gz")


def test_deep_nesting_is_refused(tmp_path):
    archive = zipped({"a.csv": DATA})
    for _ in range(archives.MAX_NESTING):
        archive = zipped({"a.zip": archive})
    with pytest.raises(BadData, match="nests archives"):
        read(tmp_path, archive, name="a.zip")
