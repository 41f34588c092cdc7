import pytest

from sensegate_common.errors import UserError
from sensegate_edge.config import load_config

EXAMPLE = """
state_dir = "state"
timezone = "UTC"

[[input]]
type = "mqtt"
url = "mqtt://127.0.0.1:1883"
topics = ["sensors/#"]

[[place]]
topic = "sensors/413/#"
building = "SDH"
floor = "4"
room = "413"

[[output]]
type = "mqtt"
url = "mqtt://127.0.0.1:1883"
topic = "clean/{device}"
format = "json"
privacy = "4444"

[[output]]
type = "file"
path = "released.jsonl"
format = "jsonl"
privacy = "2134"
"""


def load(folder, text):
    (folder / "agent.toml").write_bytes(text.encode())
    return load_config(folder / "agent.toml")


def test_paths_start_at_the_config_file(tmp_path):
    config = load(tmp_path, EXAMPLE)
    assert config.state_dir == tmp_path / "state"
    assert config.output[1].path == tmp_path / "released.jsonl"
    assert load(tmp_path, "").state_dir == tmp_path / "state"


@pytest.mark.parametrize(
    ("clean", "typed"),
    [
        ("\nstate_dir", "\ufeffstate_dir"),
        ("\n", "\r\n"),
        ('floor = "4"', "floor = 4"),
        ('privacy = "2134"', "privacy = 2134"),
        ('["sensors/#"]', '"sensors/#"'),
        ('type = "mqtt"', 'type = "MQTT"'),
        ('format = "jsonl"', 'format = "JSONL"'),
        ("[[input]]", "[input]"),
    ],
)
def test_a_config_as_people_type_it_means_the_same(tmp_path, clean, typed):
    assert load(tmp_path, EXAMPLE.replace(clean, typed)) == load(tmp_path, EXAMPLE)


@pytest.mark.parametrize(
    ("good", "bad", "told"),
    [
        ('privacy = "2134"', "", ["output[1].privacy", "missing"]),
        ('privacy = "2134"', 'privacy = "2154"', ["output[1]", "privacy", "2154"]),
        ("topics =", "topcs =", ["input[0]", "topcs", "Did you mean 'topics'"]),
        ('type = "file"', 'type = "fiel"', ["output[1]", "Did you mean 'file'"]),
        ('type = "file"', "", ["output[1]", "needs a type"]),
        ('"jsonl"', '"yaml"', ["output[1].format", "yaml"]),
        ('"UTC"', '"Mars/Base"', ["timezone", "Europe/Berlin"]),
        ('["sensors/#"]', '["sensors/#/x"]', ["input[0]", "topic filter"]),
        ('["sensors/#"]', '["#"]', ["back into an input"]),
        ('["sensors/#"]', '["$share/group/#"]', ["back into an input"]),
        ('["sensors/#"]', '["$queue/clean/+"]', ["back into an input"]),
        ('["sensors/#"]', '["sensegate/+"]', ["back into an input"]),
        ('format = "json"', "qos = 2", ["output[0]", "qos"]),
        ('format = "json"', 'client_id = ""', ["output[0]", "client_id"]),
        ('1883"', '1883"\nclient_id = "gateway"', ["its own client_id"]),
        ("clean/{device}", "clean/{devise}", ["output[0]", "{devise}", "{device}"]),
        ("clean/{device}", "clean/#", ["output[0]", "without + or #"]),
        ("mqtt://127.0.0.1:1883", "127.0.0.1", ["input[0]", "mqtt://HOST:PORT"]),
        (":1883", ":port", ["input[0]", "65535"]),
        ('privacy = "2134"', 'privacy = "2134"\nk = "five"', ["output[1].k", "whole number"]),
        ('floor = "4"', "floor = four", ["TOML", "line 13"]),
        ("[[place]]", "[[places]]", ["places", "Did you mean 'place'"]),
        ('timezone = "UTC"', "journal = 5", ["journal", "table"]),
    ],
)
def test_a_bad_config_names_the_key_and_the_fix(tmp_path, good, bad, told):
    with pytest.raises(UserError) as refusal:
        load(tmp_path, EXAMPLE.replace(good, bad))
    for words in told:
        assert words in str(refusal.value)


def test_a_password_in_a_url_is_not_repeated(tmp_path):
    with pytest.raises(UserError, match="username and password") as refusal:
        load(tmp_path, EXAMPLE.replace("mqtt://", "mqtt://me:hunter2@"))
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize("heard", ["homeassistant/#", "+/binary_sensor/+/config"])
def test_an_input_may_hear_what_home_assistant_is_told(tmp_path, heard):
    text = EXAMPLE.replace("sensors/#", heard).replace("127.0.0.1", "localhost", 1)
    assert load(tmp_path, text).input[0].topics == (heard,)
    config = load(tmp_path, text.replace('format = "json"', "home_assistant = true"))
    assert config.output[0].home_assistant
