"""Study files and tables of labels, as people save them."""

import pytest
from simulated import STUDY, write_study

from cellclaims import Evidence, StudyError
from cellclaims.cli import main
from helpers import assert_same, choices_of, edited, opened, with_data_keys

SAVED = {
    "plain": lambda text: text,
    "byte-order mark": lambda text: "\ufeff" + text,
    "Windows line ends": lambda text: text.replace("\n", "\r\n"),
    "empty rows": lambda text: "\n" + text.replace("\n", "\n\n"),
    "no last line end": str.rstrip,
}
TABLES = SAVED | {
    "semicolons": lambda text: text.replace(",", ";"),
    "tabs": lambda text: text.replace(",", "\t"),
    "spaces after commas": lambda text: text.replace(",", ", "),
    "rows of separators": lambda text: text + ",,,\n,,,\n",
    "a title": lambda text: "Labels, as of May\n\n" + text,
    "a separator hint": lambda text: "sep=;\n" + text.replace(",", ";"),
    "R's write.table": lambda text: text[1:].replace(",", "\t"),
    "row numbers first": lambda text: "".join(f"{n or ''},{line}\n" for n, line in enumerate(text.splitlines())),
    "other cells first": lambda text: text.replace("\n", "\nstranger,A,d1,test\n", 1),
    "an empty last column": lambda text: text.replace("\n", ",\n"),
}


@pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)
def test_a_study_file_as_saved(save, data, tmp_path, capsys):
    study, shown = write_study(data, tmp_path), []
    for text in (STUDY, save(STUDY)):
        study.write_bytes(text.encode())
        assert main(["inspect", str(study)]) == 0
        shown.append(capsys.readouterr().out)
    assert shown[0] == shown[1]


def with_table(data, folder, content):
    bare = data.copy()
    bare.obs = bare.obs[[]]
    (folder / "labels.csv").write_bytes(content)
    return opened(bare, folder, with_data_keys('obs_path = "labels.csv"'))


@pytest.mark.parametrize("save", TABLES.values(), ids=TABLES)
def test_a_label_table_as_saved(save, data, tmp_path):
    assert_same(with_table(data, tmp_path, save(data.obs[::-1].to_csv()).encode()), opened(data, tmp_path / "clean"))


@pytest.mark.parametrize(
    ("save", "message"),
    [
        (lambda text: text.encode("utf-16"), "not UTF-8"),
        (lambda text: text.replace("B2", "Bé").encode("cp1252"), "not UTF-8"),
        (lambda text: text.replace("cell", "other").encode(), "no column of the data's cell ids"),
        (lambda text: text.split("\n", 1)[1].encode(), "no header"),
        (lambda text: (text + "cell000001,C,d9,test\n").encode(), "'cell000001' repeat"),
        (lambda text: text.replace(",B2,", ",B2, late,", 1).encode(), "longer than the header"),
        (lambda text: text.replace(",B2,", ',"B2,', 1).encode(), "close every quote"),
        (lambda text: text.replace("donor", "label").encode(), "two columns of one name"),
    ],
)
def test_an_ambiguous_label_table_names_the_cause(save, message, data, tmp_path):
    with pytest.raises(StudyError, match=message):
        with_table(data, tmp_path, save(data.obs.to_csv()))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("donor =", "donour =", r"data\.donour: unknown key"),
        ('name = "simulated"', "", "name: missing"),
        ('"simulated"', '"../x"', "becomes a folder"),
        ('"simulated"', '".."', "becomes a folder"),
        ('"simulated"', "“simulated”", "straight quotes"),
        ('["P1", "P2"]', '["P1", "P1"]', "twice in proteins"),
        ('["P1", "P2"]', '["P1", "p1"]', "the same antibody"),
        ('["P1", "P2"]', '["P9"]', "'P9' is not among the antibodies. Closest first: 'P1'"),
        ('["A"]', '["A", "B1"]', "'B1' is in both groups"),
        ('A = ["A"]', "", "exactly two groups"),
        ('test = ["test"]', 'test = ["test"]\nfolds = 4', "exactly one of"),
        ('test = ["test"]', 'test = ["test", "train"]', "has 0 training cells"),
        ('test = ["test"]', 'test = ["site4"]', "Present: 'test', 'train'"),
        ('label = "label"', 'label = "type"', "columns are 'label', 'donor', 'site'"),
        ("cells.h5ad", "gone.h5ad", "There is no file"),
        ('z = "X_z"', 'z = "X_z", 3 = "X_2"', "z must come last"),
        ('"X_1"', '"X_9"', "obsm has no 'X_9'"),
        ('"precomputed"', '"teddy"', "does not take 'depths'"),
        ("[head]", '[pair_sets]\nx = { exclude = ["D"] }\n[head]', "'D', which no cell has"),
        ("[head]", "[probes]\nnonlinear_depths = [7]\n[head]", "the depths are 'in', '1', '2', 'z'"),
        ("[head]", '[tokens]\nmarkers = ["GENE1"]\n[head]', "needs a model with tokens"),
        ("[head]", "[thresholds]\nordered = 70\n[head]", r"thresholds\.ordered.*not 70"),
    ],
)
def test_a_wrong_study_names_the_cause(old, new, message, data, tmp_path):
    with pytest.raises(StudyError, match=message):
        opened(data, tmp_path, edited((old, new)))


def test_numeric_labels_with_a_gap_as_pandas_saves_them(data, tmp_path):
    table = data.obs.assign(cluster=[7.0, None] * 300, sub=[7.0, 7.1] * 300)
    with_table(data, tmp_path, table.to_csv().encode())
    for column, present in (("cluster", "'7'"), ("sub", "'7.0', '7.1'")):
        with pytest.raises(StudyError, match=rf"Present: {present}\."):
            Evidence(tmp_path / "study.toml", label=column)
    evidence = Evidence(tmp_path / "study.toml", exclude={"cluster": "7"})
    assert choices_of(evidence)["Excluded"] == "300 cells, by cluster"


def test_a_missing_study_lists_those_that_ship():
    with pytest.raises(StudyError, match="'bone-marrow', 'example-nk', 'example', 'nk-t'"):
        Evidence("nowhere.toml")


def test_a_name_with_accents_as_a_mac_saves_it(data, tmp_path, capsys):
    assert main(["inspect", str(write_study(data, tmp_path, edited(('"simulated"', '"nai\u0308ve"'))))]) == 0
    assert capsys.readouterr().out.split()[:2] == ["Study", "nai\u0308ve"]
