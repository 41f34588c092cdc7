import json

import pytest

from sensegate_cloud.lab.studies.attributes.classifiers import sensegate_answers
from sensegate_cloud.lab.studies.attributes.dataset import (
    distinct,
    read_fields,
    unlabelled_attributes,
)
from sensegate_cloud.lab.studies.attributes.metrics import scores
from sensegate_cloud.lab.studies.attributes.paper_features import paper_features
from sensegate_cloud.lab.studies.attributes.study import run_study
from sensegate_common.errors import UserError
from support.commands import cloud

TABLE = """name,value,label,split
temp,21.5,temperature,train
temp_in,19.5,temperature,train
hum,40,humidity,train
fw,v1.2,other,train
Raumtemperatur,20.5,temperature,test
Luftfeuchte,45,humidity,test
"""


def saved(tmp_path, text):
    path = tmp_path / "fields.csv"
    path.write_text(text, encoding="utf-8")
    return path


@pytest.mark.slow
def test_the_study_scores_four_models_and_draws_each(tmp_path):
    done = cloud("study", "attributes", saved(tmp_path, TABLE), "--out", tmp_path / "out", "--json")
    rows = {row["model"]: row for row in json.loads(done.stdout)}
    assert list(rows) == ["paper-mlp", "paper-gmm", "paper-naive-bayes", "sensegate"]
    assert (rows["sensegate"]["names"], rows["sensegate"]["accuracy"]) == (2, 1)
    assert len(list((tmp_path / "out").glob("confusion-*.png"))) == 4


def test_a_table_from_a_spreadsheet_reads_like_a_clean_one(tmp_path):
    clean = read_fields(saved(tmp_path, TABLE))
    text = TABLE.replace(",", ";").replace(".5", ",5").replace("label", "Label")
    assert read_fields(saved(tmp_path, "\ufeffOur fields\n\n" + text)) == clean


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (TABLE.replace("humidity,test", "damp,test"), "line 7: 'damp' is not an attribute"),
        (TABLE.replace("label", "class"), "no column 'label'"),
        (TABLE.replace("test", "train"), "0 to test on"),
        (TABLE.replace("test", "dev"), "Use train or test"),
    ],
)
def test_a_table_that_cannot_be_used_names_the_cause(tmp_path, text, cause):
    with pytest.raises(UserError, match=cause):
        run_study(saved(tmp_path, text), tmp_path)


def test_without_a_split_column_a_vendor_is_on_one_side(tmp_path):
    rows = [f"temp{n},temperature,maker{n % 20}" for n in range(100)]
    fields = read_fields(saved(tmp_path, "\n".join(["name,label,vendor", *rows])))
    assert len({(field.vendor, field.split) for field in fields}) == 20
    assert {field.split for field in fields} == {"train", "test"}


def test_scores_match_a_worked_example():
    labels, answers = ["co2", "co2", "other", "other"], ["co2", "other", "other", "other"]
    assert scores(labels, answers, [1, 0.5, 0.5, 0.8]) == {
        "accuracy": 0.75,
        "macro_f1": 0.733,
        "precision": 1,
        "recall": 0.5,
        "calibration_error": 0.05,
    }


def test_the_papers_features_count_letters_and_describe_the_value():
    counted, dated, with_unit = paper_features(
        [("A_b-a 2", -3), ("t", "2024-01-31T15:05:00Z"), ("t", "21.5 °C")]
    )
    assert counted[:26].tolist() == [2, 1] + [0] * 24
    assert dated[26:29].tolist() == [1, 1, 0]
    assert with_unit[26:29].tolist() == [0, 0, 1]


def test_the_bundled_model_keeps_its_documented_figures(shared_data):
    fields = read_fields(shared_data / "messages" / "attributes.csv")
    test = distinct(field for field in fields if field.split == "test")
    figures = scores(
        [field.label for field in test], *sensegate_answers(test, unlabelled_attributes(fields))
    )
    # The weights are fixed, so only a field that lies on the threshold can change its answer.
    documented = {"accuracy": 0.919, "macro_f1": 0.834, "precision": 0.923, "recall": 0.824}
    assert {name: figures[name] for name in documented} == pytest.approx(documented, abs=0.003)
