"""`nerfw fetch`, against a server on this machine."""

import tarfile
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from tiny_runs import SCENE

from nerfw_ns.capture.collection import read_collection
from nerfw_ns.cli import fetch
from nerfw_ns.cli.main import main

SPLIT = "filename\tid\tsplit\tdataset\n" + "".join(
    f"train_00{n}.png\t{'' if n == 3 else n}\t{'test' if n < 2 else 'train'}\tsacre\n" for n in range(10)
)


@pytest.fixture
def served(tmp_path, monkeypatch):
    """A folder that stands in for both official hosts, and the paths that were fetched from it."""
    folder, fetched = tmp_path / "served", []
    folder.mkdir()
    (folder / "sacre.tsv").write_text(SPLIT)
    with tarfile.open(folder / "sacre_coeur.tar.gz", "w:gz") as archive:
        archive.add(SCENE / "dense", "sacre_coeur/dense")

    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *arguments):
            fetched.extend([self.path] * (self.command == "GET"))

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.chdir(tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder)) as server:
        for name in ("_ARCHIVES", "_SPLITS"):
            monkeypatch.setattr(fetch, name, f"http://127.0.0.1:{server.server_port}")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield folder, fetched
        server.shutdown()


def test_a_scene_arrives_with_its_split_and_only_once(served, tmp_path, capsys):
    for _ in range(2):
        main(["fetch", "sacre-coeur"])
    split = read_collection(tmp_path / "data/phototourism/sacre-coeur").split
    assert (split.test, len(split.train)) == (["train_000.png", "train_001.png"], 7)
    assert served[1].count("/sacre_coeur.tar.gz") == 1
    assert "ns-train nerfw --data data/phototourism/sacre-coeur" in capsys.readouterr().out


def test_a_folder_as_the_mirror_and_an_edited_split_is_kept(served, tmp_path):
    command = ["fetch", "sacre-coeur", "out", "--mirror", str(served[0])]
    main(command)
    (tmp_path / "out/sacre.tsv").write_text(edited := SPLIT.replace("test", "train", 1))
    with pytest.raises(SystemExit, match="is not the official split"):
        main(command)
    assert (tmp_path / "out/sacre.tsv").read_text() == edited and not served[1]


@pytest.mark.parametrize(
    "content, message", [(None, "Cannot fetch .*sacre.tsv"), ("<html>Log in</html>", "no split file")]
)
def test_a_bad_split_file_stops_it_before_the_long_download(served, tmp_path, content, message):
    (served[0] / "sacre.tsv").write_text(content) if content else (served[0] / "sacre.tsv").unlink()
    with pytest.raises(SystemExit, match=message):
        main(["fetch", "sacre-coeur", "out"])
    assert "/sacre_coeur.tar.gz" not in served[1] and not (tmp_path / "out").exists()
