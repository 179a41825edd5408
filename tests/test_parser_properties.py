"""Whatever bytes a file holds, each parser gives a result or an `InputError` that names a file, and does so quickly."""

import json
import re
import time

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from tiny_scenes import tiny_scene

from nerfw_ns.capture.collection import read_collection
from nerfw_ns.capture.ply import read_ply
from nerfw_ns.errors import InputError
from nerfw_ns.rendering.camera_path import read_camera_path

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::DeprecationWarning")
QUICK = settings(
    derandomize=True, database=None, deadline=None, max_examples=50, suppress_health_check=list(HealthCheck)
)
WORDS = [b"", b"0", b"-1", b"nan", b"inf", b"1e308", b"1e-320", b"9" * 30, b"#", b'"', b"\n", b"\t", b"\0", b"\xff" * 8]
SPLICES = st.sampled_from([*WORDS, b"train", b"id", b"list", b"element", b"\xff\xfe", bytes(8)]) | st.binary(max_size=8)
ODD_VALUES = [0, -1, 1e308, 1e-320, 10**400, "", ".", "/", "..", "/a.png", "\0", "\ud800", "x" * 300, "images/p00.png"]
JSON_VALUES = st.recursive(
    st.sampled_from(ODD_VALUES) | st.none() | st.booleans() | st.floats() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.text(max_size=2), inner, max_size=2),
    max_leaves=4,
)
POINTS = np.array([[1.5, 2, 3], [4, 5, 6], [7, 8, 9.25]])


def ply(form, comment=b""):
    head = f"ply\nformat {form} 1.0\n".encode() + comment + b"element vertex 3\n"
    head += b"property double x\nproperty double y\nproperty double z\n"
    head += b"property uchar red\nproperty uchar green\nproperty uchar blue\n"
    head += b"element face 1\nproperty list uchar int vertex_indices\nend_header\n"
    if form == "ascii":
        return head + "".join("{} {} {} 10 20 30\n".format(*point) for point in POINTS).encode() + b"3 0 1 2\n"
    rows = b"".join(point.astype("<f8").tobytes() + bytes([10, 20, 30]) for point in POINTS)
    return head + rows + b"\3" + np.arange(3, dtype="<i4").tobytes()


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    root, scene = tmp_path_factory.mktemp("parsers"), tiny_scene(photos=4, points=3)
    for name in ("binary", "text", "table", "own", "list"):
        scene.write(root / name, "sparse", text=name == "text")
    (root / "table/split.csv").write_text("filename,id,split\np00.png,0,train\np01.png,,train\np02.png,2,test\n")
    (root / "own/split.tsv").write_text(
        "filename\tid\tsplit\tdataset\np00.png\t0\ttrain\tscene\np01.png\t1\ttest\tscene\n"
    )
    (root / "list/train_list.txt").write_text("p00.png\np01.png\n")
    optional = {"camera_model": "OPENCV", "k1": 0, "distortion_params": [0] * 6, "applied_scale": 1}
    files = {"ply_file_path": "points.ply", "test_filenames": ["images/p01.png"]}
    scene.write_transforms(root / "json", applied_transform=np.eye(4)[:3].tolist(), **optional, **files)
    for name, form in (("json/points", "ascii"), ("text", "ascii"), ("binary", "binary_little_endian")):
        (root / f"{name}.ply").write_bytes(ply(form))
    path = {"camera_path": [{"camera_to_world": np.eye(4).ravel().tolist(), "fov": 50}] * 2, "seconds": 1}
    crop = {"crop_center": [0, 0, 0], "crop_scale": [1, 1, 1], "crop_rot": [0, 0, 0]}
    size = {"render_width": 8, "render_height": 6}
    (root / "path.json").write_text(json.dumps({**path, **size, "camera_type": "perspective", "crop": crop}))
    return root


def parse(inputs, name):
    if "/" in name:
        return read_collection(inputs / name.partition("/")[0])
    return read_ply(inputs / name) if name.endswith(".ply") else read_camera_path(inputs / name).cameras(3, 8, 6)


def survives(inputs, name, content):
    valid, start = (inputs / name).read_bytes(), time.process_time()
    try:
        (inputs / name).write_bytes(content)
        assert parse(inputs, name) is not None
    except InputError as error:
        assert str(error).startswith(("/", "Cannot read /"))
    finally:
        (inputs / name).write_bytes(valid)
    assert time.process_time() - start < 5


@st.composite
def mutations(draw, valid):
    """A file with a few stretches or words replaced, and perhaps cut short."""
    content = valid
    for _ in range(draw(st.integers(1, 3))):
        start, splice = draw(st.integers(0, len(content))), draw(SPLICES)
        overwritten = (start, start + len(splice))
        words = [word.span() for word in re.finditer(rb"[-\w.]+", content)]
        start, end = draw(st.just(overwritten) | st.sampled_from(words or [overwritten]))
        content = content[:start] + splice + content[end:]
    return content[: draw(st.none() | st.integers(0, len(content)))]


def slots(value):
    """Every (container, key) in a JSON document, but only the first items of a list."""
    keys = value if isinstance(value, dict) else range(min(len(value), 2)) if isinstance(value, list) else ()
    return [slot for key in keys for slot in ((value, key), *slots(value[key]))]


TABLES = [f"{table}.{{}}" for table in ("cameras", "images", "points3D")]
FILES = [f"{kind}/sparse/{table.format(end)}" for kind, end in (("binary", "bin"), ("text", "txt")) for table in TABLES]
FILES += ["table/split.csv", "own/split.tsv", "list/train_list.txt", "text.ply", "binary.ply"]
JSON_FILES = ["json/transforms.json", "path.json"]


@pytest.mark.parametrize("name", FILES + JSON_FILES)
def test_the_files_are_valid_before_they_are_changed(inputs, name):
    result = parse(inputs, name)
    assert not result.errors() if "/" in name else len(result) > 1


@pytest.mark.parametrize("name", FILES + JSON_FILES)
@QUICK
@given(data=st.data())
def test_any_bytes_give_a_result_or_one_error(inputs, name, data):
    changed = mutations((inputs / name).read_bytes())
    survives(inputs, name, data.draw(st.binary(max_size=200) if data.draw(st.integers(0, 4)) == 4 else changed))


@pytest.mark.parametrize("name", JSON_FILES)
@settings(QUICK, max_examples=150)
@given(data=st.data())
def test_any_json_value_anywhere_gives_a_result_or_one_error(inputs, name, data):
    document = json.loads((inputs / name).read_bytes())
    places = slots(document)
    container, key = places[data.draw(st.integers(0, len(places) - 1))]
    container[key] = data.draw(JSON_VALUES)
    survives(inputs, name, json.dumps(document).encode())


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("json/transforms.json", "./images/p00.png", "/absent.png"),
        ("json/transforms.json", "./images/p00.png", r"\ud800"),
        ("json/transforms.json", '["images/p01.png"]', r'["\ud800"]'),
        ("path.json", "[1.0,", "[1e308,"),
        ("path.json", "[1.0,", "[1e-320,"),
    ],
)
def test_values_at_the_edge_of_what_json_can_say(inputs, name, old, new):
    text = (inputs / name).read_text()
    assert old in text
    survives(inputs, name, text.replace(old, new).encode())


@pytest.mark.parametrize("form", ["ascii", "binary_little_endian"])
def test_a_ply_may_have_faces_and_a_comment_in_utf8(tmp_path, form):
    comment = "comment Créé à Orléans\n"
    (tmp_path / "a.ply").write_bytes(ply(form, comment.encode()))
    points, colors = read_ply(tmp_path / "a.ply")
    assert np.array_equal(points, POINTS) and colors.tolist() == [[10, 20, 30]] * 3
    (tmp_path / "a.ply").write_bytes(ply(form, comment.encode("cp1252")))
    with pytest.raises(InputError, match=r"not UTF-8.*save its points again"):
        read_ply(tmp_path / "a.ply")


def test_a_text_ply_may_be_saved_on_windows(tmp_path):
    (tmp_path / "a.ply").write_bytes(b"\xef\xbb\xbf" + ply("ascii").replace(b"\n", b"\r\n") + b"\r\n")
    np.testing.assert_array_equal(read_ply(tmp_path / "a.ply")[0], POINTS)


@pytest.mark.parametrize("form", ["ascii", "binary_little_endian"])
def test_a_ply_cut_at_any_byte_loses_no_point_unnoticed(tmp_path, form):
    whole, refused = ply(form), 0
    for length in range(len(whole)):
        (tmp_path / "a.ply").write_bytes(whole[:length])
        try:
            np.testing.assert_array_equal(read_ply(tmp_path / "a.ply")[0], POINTS)
        except InputError:
            refused += 1
    assert refused > whole.index(b"end_header")
