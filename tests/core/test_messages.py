import copy
import pickle

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shinsa.core import InputError, Message, describe_error, join_messages, to_json
from shinsa.core.messages import decode_message, encode_message, join_sentences, localize
from shinsa.core.secrets import Redactor
from shinsa.workers.wire import deserialize_value, serialize_value

CATALOG = {
    "%(name)s has %(rows)s %(noun)s.": "%(name)s：%(noun)s%(rows)s件。",
    "rows": "行",
    "Failed: %(error)s": "失敗：%(error)s",
    "; ": " / ",
}


def translate(text):
    return localize(text, lambda message_id: CATALOG.get(message_id, message_id))


def build_message(name, rows=1234):
    noun = Message("rows")
    return Message(t"{name} has {rows:,} {noun}.")


def test_message_is_english_text_and_translates_nested_messages():
    message = build_message("a.csv")
    assert message == "a.csv has 1,234 rows."
    assert translate(message) == "a.csv：行1,234件。"
    assert to_json({"reason": message}) == '{"reason":"a.csv has 1,234 rows."}'


def test_placeholders_are_named_after_the_last_identifier():
    path, names = pytest, ["a", "b"]
    message = Message(t"{path.__name__!r}: 100% of {len(names)}, {', '.join(names)}")
    assert message.id == "%(name)s: 100%% of %(names)s, %(names3)s"
    assert message == translate(message) == "'pytest': 100% of 2, a, b"


def test_plain_strings_are_never_translated():
    assert translate("rows") == "rows"
    assert translate(build_message("rows")) == "rows：行1,234件。"


def test_joining_preserves_messages():
    rows = Message("rows")
    assert translate("[" + rows + "]") == "[行]"
    assert translate(join_messages("; ", [rows, "rows"])) == "行 / rows"
    assert translate(join_sentences("", rows, "")) == "行"
    assert type(join_messages("; ", ["a", "b"])) is str


def test_error_keeps_its_message_inside_another():
    error = InputError(build_message("a.csv"))
    assert translate(describe_error(error)) == "a.csv：行1,234件。"
    assert translate(Message(t"Failed: {error}")) == "失敗：a.csv：行1,234件。"
    assert translate(describe_error(pickle.loads(pickle.dumps(error)))) == "a.csv：行1,234件。"


def test_redaction_removes_a_secret_from_the_values():
    secret = "sk-0123456789abcdefghij"
    redactor = Redactor({"MAPS_API_KEY": secret})
    assert translate(redactor.redact(build_message(secret))) == "[MAPS_API_KEY]：行1,234件。"
    split_secret = redactor.redact(Message("rows") + secret[:9] + secret[9:])
    assert encode_message(split_secret) == "rows[MAPS_API_KEY]"


@settings(max_examples=60, derandomize=True)
@given(st.lists(st.text(max_size=8) | st.sampled_from(["%", "%(name)s", "%%", "{0}", "rows"]), min_size=1, max_size=3))
def test_any_value_survives_storage_and_workers_as_text(names):
    message = join_messages("; ", map(build_message, names))
    copies = [
        decode_message(msgspec.json.decode(msgspec.json.encode(encode_message(message)))),
        deserialize_value(serialize_value(message, bool), {}.get),
        copy.deepcopy(message),
    ]
    for restored in copies:
        assert restored == "; ".join(f"{name} has 1,234 rows." for name in names)
        assert translate(restored) == " / ".join(f"{name}：行1,234件。" for name in names)
