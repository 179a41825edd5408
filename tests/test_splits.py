"""Split files as people save them."""

import csv
import io
import time

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from tiny_scenes import tiny_scene

from nerfw_ns.capture.collection import read_collection
from nerfw_ns.capture.splits import generate_split, read_split, write_split
from nerfw_ns.errors import InputError

TRAIN, TEST = ["007_1.jpg", "Café du parc.JPG", "sub/b.png"], ["t1.jpg", "t2.jpg"]
ROWS = [(name, "train") for name in TRAIN] + [(name, "test") for name in TEST]


def saved(tmp_path, text, name="scene.tsv", encoding="utf-8"):
    (tmp_path / name).write_bytes(text.encode(encoding))
    return tmp_path / name


@pytest.mark.parametrize("name, counts", [("brandenburg", (763, 10)), ("sacre", (830, 21)), ("taj_mahal", (899, 27))])
def test_official_counts(real_data, name, counts):
    split = read_split(real_data / "official-splits" / f"{name}.tsv")
    assert (len(split.train), len(split.test)) == counts


def test_any_way_of_saving_gives_the_same_split(tmp_path):
    random = np.random.default_rng(0)

    def pick(*options):
        return options[random.integers(len(options))]

    for _ in range(300):
        case, end = pick(str.lower, str.upper, str.title), pick("\n", "\r\n", "\r")
        rows = [[case(title) for title in (pick("filename", "file name", "image"), "id", "split", "dataset")]]
        rows += [[name, pick("0", "12.0"), case(label), "gate"] for name, label in ROWS]
        rows.insert(random.integers(1, len(rows)), ["dropped.jpg", pick("", "NaN"), "train", "gate"])
        order = random.permutation(4)
        rows = [[row[column] for column in order] for row in rows]
        rows.insert(random.integers(len(rows)), pick([], ["", "", "", ""], ["# a note"]))
        rows.insert(0, pick([], ["Train and test photos of the gate"], ["Export", "test"]))
        text = io.StringIO()
        quoting = pick(csv.QUOTE_MINIMAL, csv.QUOTE_ALL)
        csv.writer(text, delimiter=pick(*"\t,;|"), lineterminator=end, quoting=quoting).writerows(rows)
        content = text.getvalue().removesuffix(pick(end, ""))
        encoding = pick("utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32")
        split = read_split(saved(tmp_path, content, encoding=encoding))
        assert (split.train, split.test) == (TRAIN, TEST), content


@pytest.mark.parametrize("form", ["{}\t{}", "{1},{0}", '"{}"   {}', '{1} "{0}"', "{} , {}"])
def test_two_columns_need_no_header(tmp_path, form):
    split = read_split(saved(tmp_path, "".join(form.format(*row) + "\n" for row in ROWS)))
    assert (split.train, split.test) == (TRAIN, TEST)


AWKWARD = st.sampled_from([*"# \t\r\n\"',;|=-\ufeff\u200b\x1a“”é写", "./", ".png", "train", "filename", "\udce9"])
NAMES = st.lists(AWKWARD | st.characters(min_codepoint=1, codec="utf-8"), min_size=1, max_size=6).map("".join)


@settings(derandomize=True, database=None, deadline=None, max_examples=200)
@given(st.lists(NAMES, min_size=1, max_size=4), st.lists(NAMES, max_size=2))
@example(["# 2.png", "a.png"], ["#", " b.png "])
def test_any_written_name_reads_back(tmp_path_factory, train, test):
    path = tmp_path_factory.getbasetemp() / "written.tsv"
    write_split(path, train, test)
    split = read_split(path)
    assert (split.train, split.test) == (train, test)


@pytest.mark.parametrize("edit", [str, lambda text: text.replace("\n", "\r\n") + "# my note\r\n"])
def test_the_first_releases_row_for_a_name_like_a_comment(tmp_path, edit):
    text = "filename\tid\tsplit\tdataset\n# 2.png\t0\ttrain\tscene\na.png\t1\ttrain\tscene\n# 3.png\t2\ttest\tscene\n"
    split = read_split(saved(tmp_path, edit(text)))
    assert (split.train, split.test) == (["# 2.png", "a.png"], ["# 3.png"])


def test_a_written_row_can_still_be_commented_out(tmp_path):
    scene = tiny_scene(names=["# 2.png", "a.png", "b.png", "c.png"])
    scene.write(tmp_path)
    path = tmp_path / "split.tsv"
    write_split(path, ["# 2.png", "a.png", "images/b.png"], ["c.png"])
    path.write_text(path.read_text().replace("images/b.png", "# images/b.png"))
    collection = read_collection(tmp_path)
    assert collection.split.train == ["# 2.png", "a.png"] and not collection.warnings()


@pytest.mark.parametrize("form", ["{name}\t{id}\t{split}\tgate", "{id}\t{split}\t{name}"])
def test_a_cut_at_any_byte_gives_an_error_or_only_whole_rows(tmp_path, form):
    lines = [form.format(name="filename", id="id", split="split")]
    lines += [form.format(name=name, id=index, split=label) for index, (name, label) in enumerate(ROWS)]
    whole = "\n".join(lines).encode()
    path = tmp_path / "scene.tsv"
    for length in range(len(whole)):
        path.write_bytes(whole[:length])
        start = time.process_time()
        try:
            split = read_split(path)
        except InputError as error:
            assert str(path) in str(error)
        else:
            assert split.train + split.test == (TRAIN + TEST)[: whole[:length].rstrip(b"\n").count(b"\n")]
        assert time.process_time() - start < 1


@pytest.mark.parametrize(
    "text, message",
    [
        ("", "no row that names a photo"),
        ("filename\tsplit\na.jpg\ttrain\nb.jpg\ttrian\n", "line 3: the split of b.jpg is 'trian'"),
        ("filename\tsplit\na.jpg\ttrain\n\ttest\n", "line 3 has no photo name"),
        ("photo,set,subset\na.jpg,train,test\n", "columns 2 and 3 could each hold the split"),
        ("a.jpg,train,test\nb.jpg,test,train\n", "no header that says which columns"),
        ("a.jpg,1,train\nb.jpg,,train\n", "no header that says which columns"),
        ("a.jpg,trian\nb.jpg,train\n", "line 1: the split of a.jpg is 'trian'"),
        ("my a.jpg train\nb.jpg test\n", "line 1 does not have 2 columns with spaces"),
        ("filename id split\na.jpg 0 train\nb.jpg  test\n", "line 3 does not have 3 columns with spaces"),
        ("filename\tid\tsplit\na.jpg\t0\ttrain\nc.jpg,1,test\n", "line 3 does not have 3 columns with tabs"),
        ("b.jpg test\na.jpg\ttrain\n", "line 1 does not have 2 columns with tabs"),
        ("PK\x03\x04\x00 and so on", "not a text file"),
    ],
)
def test_ambiguity_is_named(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read_split(saved(tmp_path, text))


def test_lists_are_read_together(tmp_path):
    saved(tmp_path, "Training photos\r\n\r\n" + "\r\n".join(TRAIN), "Train_List.txt", "utf-16")
    split = read_split(saved(tmp_path, "\n".join(TEST) + "\n", "test_list.txt"))
    assert (split.train, split.test, split.rest) == (TRAIN, TEST, None)


@pytest.mark.parametrize("count, held", [(1, 0), (2, 1), (4, 2), (17, 2), (100, 5), (3800, 12)])
def test_generated_splits_do_not_depend_on_order(count, held):
    names = [f"{index}.jpg" for index in range(count)]
    split = generate_split(names)
    assert len(set(split.test)) == held
    assert sorted(split.train + split.test) == sorted(names)
    assert generate_split(names[::-1]).test == split.test


def test_rows_that_were_sorted_above_the_header_count(tmp_path):
    split = read_split(saved(tmp_path, "a.jpg;0;train\nb.jpg;;train\nfilename;id;split\nz.jpg;1;test\n"))
    assert (split.train, split.test) == (["a.jpg"], ["z.jpg"])


@pytest.mark.parametrize(("name", "text"), [("a.csv", "filename,split\n{},train\n"), ("train_list.txt", "{}\n")])
def test_a_code_page_matters_only_in_a_name(tmp_path, name, text):
    assert read_split(saved(tmp_path, "Été\n" + text.format("a.jpg"), name, "cp1252")).train == ["a.jpg"]
    with pytest.raises(InputError, match=r"not UTF-8, so the name 'caf\?.jpg' cannot be read. Save the file again"):
        read_split(saved(tmp_path, text.format("café.jpg"), name, "cp1252"))


def test_a_recorded_split_keeps_formulas_out_of_spreadsheets(tmp_path):
    write_split(tmp_path / "split.tsv", ["=SUM(1).jpg", "a.jpg"], ["-b.jpg"])
    assert not any(line.startswith(("=", "-")) for line in (tmp_path / "split.tsv").read_text().splitlines())
    split = read_split(tmp_path / "split.tsv")
    assert (split.train, split.test) == (["=SUM(1).jpg", "a.jpg"], ["-b.jpg"])
