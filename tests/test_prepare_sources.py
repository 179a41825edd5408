"""`nerfw prepare` on scenes that have poses already, which tries every kind of source without structure from motion."""

import io
import shutil
import stat
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import fsspec
import pytest
import tyro
from filelock import FileLock

from nerfw_ns.cli.prepare import Prepare
from nerfw_ns.demo.generate import generate_scene
from nerfw_ns.errors import InputError
from nerfw_ns.preparation import archives
from nerfw_ns.preparation.workspace import WORK_FOLDER


@pytest.fixture(scope="module")
def posed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("posed") / "temple"
    generate_scene(folder, num_train=4, num_test=2, width=40)
    return folder


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and WORK_FOLDER not in path.parts)
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def pack(posed, folder, kind):
    return Path(shutil.make_archive(str(folder / "scene"), kind, posed.parent, posed.name))


def prepare(source, out):
    Prepare([str(source)], out).main()


def archive_of(path, files):
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, data in files.items():
                archive.writestr(name, data)
    else:
        with tarfile.open(path, "w:gz") as archive:
            for name, data in files.items():
                member = tarfile.TarInfo(name)
                member.size = len(data)
                archive.addfile(member, io.BytesIO(data))
    return path


@pytest.mark.parametrize("scheme", ["", "file://"])
@pytest.mark.parametrize("kind", ["folder", "zip", "tar", "gztar", "xztar"])
def test_a_posed_scene_is_only_unpacked_and_checked(posed, tmp_path, out, capsys, scheme, kind):
    source = posed if kind == "folder" else pack(posed, tmp_path, kind)
    tyro.cli(Prepare, args=[f"{scheme}{source}", str(out)]).main()
    assert contents(out) == contents(posed)
    assert "4 training and 2 test photos" in capsys.readouterr().out
    assert sum(path.stat().st_size for path in (out / WORK_FOLDER).rglob("*") if path.is_file()) < 1000


@pytest.mark.parametrize("kind", ["folder", "zip"])
def test_an_fsspec_url(posed, tmp_path, out, kind):
    memory, url = fsspec.filesystem("memory"), f"memory://{tmp_path.name}/scene"
    if kind == "zip":
        memory.pipe(url, pack(posed, tmp_path, "zip").read_bytes())
    else:
        memory.pipe({f"{url}/{name}": data for name, data in (contents(posed) | {".DS_Store": b"x"}).items()})
    prepare(url, out)
    assert contents(out) == contents(posed)


@pytest.mark.parametrize("ranges", [True, False])
def test_a_dropped_download_is_finished_by_the_next_run(posed, tmp_path, out, monkeypatch, ranges):
    data, starts = pack(posed, tmp_path, "tar").read_bytes(), []

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            asked = self.headers.get("Range") if ranges else None
            self.start = int(asked.removeprefix("bytes=").partition("-")[0]) if asked else 0
            self.send_response(206 if asked else 200)
            self.send_header("Content-Length", str(len(data) - self.start))
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            starts.append(self.start)
            self.wfile.write(data[self.start :] if len(starts) > 1 else data[: len(data) // 2])
            if len(starts) == 1:
                threading.Event().wait(0.3)  # Lets the client store the first half before the line drops.

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/scene.tar"
        try:
            with pytest.raises(InputError, match=f"Cannot fetch {url}"):
                prepare(url, out)
            assert not contents(out)
            prepare(url, out)
        finally:
            server.shutdown()
    assert contents(out) == contents(posed)
    assert (starts[-1] > 0) == ranges


@pytest.mark.parametrize("source", ["{}/absent", "file://{}/absent", "memory://absent", "nosuchprotocol://absent"])
def test_a_missing_source_is_named_and_nothing_is_made(tmp_path, out, source):
    with pytest.raises(InputError, match="absent"):
        prepare(source.format(tmp_path), out)
    assert not out.exists()


@pytest.mark.parametrize("suffix", [".zip", ".tgz"])
@pytest.mark.parametrize("name", ["../../../../escaped", "a/../../../../../escaped", "..\\..\\escaped", "{}/escaped"])
def test_an_archive_cannot_write_outside(tmp_path, out, suffix, name):
    archive = archive_of(tmp_path / f"bad{suffix}", {"fine": b"x", name.format(tmp_path): b"x"})
    with pytest.raises(InputError, match="points outside"):
        prepare(archive, out)
    assert not list(tmp_path.rglob("*escaped")) + list(tmp_path.rglob("fine"))


def test_links_in_archives_are_not_made_or_followed(tmp_path):
    outside = tmp_path / "outside"
    outside.mkdir()
    with tarfile.open(tmp_path / "a.tar", "w") as tar, zipfile.ZipFile(tmp_path / "a.zip", "w") as zipped:
        link = tarfile.TarInfo("link")
        link.type, link.linkname = tarfile.SYMTYPE, str(outside)
        tar.addfile(link)
        tar.addfile(tarfile.TarInfo("link/file"), io.BytesIO())
        zip_link = zipfile.ZipInfo("link")
        zip_link.external_attr = (stat.S_IFLNK | 0o777) << 16
        zipped.writestr(zip_link, str(outside))
        zipped.writestr("link/file", b"")
    for kind in ("tar", "zip"):
        assert archives.unpack(tmp_path / f"a.{kind}", tmp_path / kind, "a") == ["link"]
        assert (tmp_path / kind / "link" / "file").is_file()
    assert not any(outside.iterdir())


@pytest.mark.parametrize("suffix", [".zip", ".tgz"])
@pytest.mark.parametrize(
    ("limit", "value"), [("ALWAYS_ALLOWED_BYTES", 1), ("MAX_UNPACKED_BYTES", 10**5), ("MAX_ENTRIES", 2)]
)
def test_an_archive_beyond_a_limit_is_refused(tmp_path, out, monkeypatch, suffix, limit, value):
    archive = archive_of(tmp_path / f"big{suffix}", {f"{number}.png": bytes(10**6) for number in range(3)})
    monkeypatch.setattr(archives, limit, value)
    with pytest.raises(InputError, match=f"{archive.name} unpacks to more than the limit"):
        prepare(archive, out)
    assert not list(out.rglob("*.png"))


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar", "bztar", "xztar"])
def test_an_archive_cut_anywhere_is_named(posed, tmp_path, out, kind):
    archive = pack(posed, tmp_path, kind)
    data = archive.read_bytes()
    end = len(data.rstrip(b"\0"))
    for length in (0, 5, 100, 512, 1536, end // 2 // 512 * 512, end // 2, end * 9 // 10):
        archive.write_bytes(data[:length])
        with pytest.raises(InputError, match=f"{archive.name} is (damaged|not a whole)"):
            prepare(archive, out)
        assert not contents(out)


@pytest.mark.parametrize("kind", ["gztar", "bztar", "xztar"])
def test_a_flipped_byte_in_a_compressed_archive_is_noticed(posed, tmp_path, out, kind):
    archive = pack(posed, tmp_path, kind)
    data = bytearray(archive.read_bytes())
    data[len(data) // 2] ^= 0x10
    archive.write_bytes(data)
    with pytest.raises(InputError, match=f"{archive.name} is (damaged|not a whole)"):
        prepare(archive, out)


def test_zip_names_in_unmarked_utf8_and_passwords(tmp_path):
    archive = archive_of(tmp_path / "a.zip", {"cafXX.jpg": b"x"})
    data = bytearray(archive.read_bytes().replace(b"cafXX", "café".encode()))
    archive.write_bytes(data)
    archives.unpack(archive, tmp_path / "files", "a.zip")
    assert contents(tmp_path / "files") == {"café.jpg": b"x"}
    data[data.index(b"PK\x01\x02") + 8] |= 1
    archive.write_bytes(data)
    with pytest.raises(InputError, match="needs a password"):
        archives.unpack(archive, tmp_path / "locked", "a.zip")


def test_a_full_disk_while_unpacking_loses_nothing(posed, tmp_path, out, monkeypatch):
    archive, copy, written = pack(posed, tmp_path, "zip"), shutil.copyfileobj, []

    def fill_up_once(source, target, length):
        written.append(target.name)
        if len(written) == 10:
            target.write(source.read(10))
            raise OSError(28, "No space left on device")
        copy(source, target, length)

    monkeypatch.setattr(shutil, "copyfileobj", fill_up_once)
    with pytest.raises(InputError, match="No space left"):
        prepare(archive, out)
    prepare(archive, out)
    assert contents(out) == contents(posed)
    assert len(written) == len(contents(posed)) + 1


def test_what_a_user_has_is_never_touched(posed, tmp_path, out):
    before = contents(posed)
    with pytest.raises(InputError, match="is inside"):
        prepare(posed, posed / "scene")
    assert not (posed / "scene").exists()

    out.mkdir()
    (out / "demo.tsv").write_text("mine")
    with pytest.raises(InputError, match="already holds files"):
        prepare(posed, out)
    with pytest.raises(InputError, match="is a file"):
        prepare(posed, out / "demo.tsv")
    assert [path.read_text() for path in out.iterdir()] == ["mine"]
    assert contents(posed) == before


def test_running_again_keeps_edits_refuses_another_source_and_restores_a_deleted_scene(posed, tmp_path, out):
    prepare(posed, out)
    edited = (out / "demo.tsv").read_text() + "\n"
    (out / "demo.tsv").write_text(edited)
    prepare(posed, out)
    with pytest.raises(InputError, match="a scene from other files"):
        prepare(pack(posed, tmp_path, "zip"), out)
    assert (out / "demo.tsv").read_text() == edited

    for entry in out.glob("[!.]*"):
        shutil.rmtree(entry) if entry.is_dir() else entry.unlink()
    prepare(posed, out)
    assert contents(out) == contents(posed)


def test_a_second_run_at_once_is_refused(posed, out):
    (out / WORK_FOLDER).mkdir(parents=True)
    with FileLock(out / WORK_FOLDER / "lock"), pytest.raises(InputError, match="Another `nerfw prepare`"):
        prepare(posed, out)


def test_a_posed_scene_that_lacks_a_photo_fails_its_check(posed, tmp_path, out):
    source = shutil.copytree(posed, tmp_path / "source")
    (source / "dense" / "images" / "train_001.png").unlink()
    with pytest.raises(InputError, match=r"train_001\.png"):
        prepare(source, out)


@pytest.mark.parametrize("through_a_link", [False, True])
def test_a_source_inside_the_work_folder_is_not_cleared(posed, tmp_path, out, through_a_link):
    prepare(posed, out)
    for entry in out.glob("[!.]*"):
        shutil.rmtree(entry) if entry.is_dir() else entry.unlink()
    source = kept = shutil.copytree(posed, out / WORK_FOLDER / "scratch" / "unpacked")
    if through_a_link:
        source = tmp_path / "links"
        source.mkdir()
        (source / "scene").symlink_to(kept)
    with pytest.raises(InputError, match="would be cleared"):
        prepare(source, out)
    assert len(list(kept.rglob("*"))) == len(list(posed.rglob("*")))


def test_a_work_folder_that_is_not_ours_is_not_cleared(posed, tmp_path, out):
    mine = tmp_path / "mine" / "scratch" / "notes.txt"
    mine.parent.mkdir(parents=True)
    mine.write_text("mine")
    out.mkdir()
    (out / WORK_FOLDER).symlink_to(tmp_path / "mine")
    with pytest.raises(InputError, match="did not make"):
        prepare(posed, out)
    assert mine.read_text() == "mine"


def test_a_name_too_long_for_the_disk_gets_a_sentence(posed, tmp_path):
    with pytest.raises(InputError, match="too long"):
        prepare(posed, tmp_path / ("x" * 256))
