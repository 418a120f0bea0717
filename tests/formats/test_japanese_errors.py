import pytest

import shinsa
from shinsa.core import InputError, describe_error
from shinsa.core.messages import localize
from shinsa.report.html import load_translations

DUPLICATE_ROWS = "id,prompt,response\na,質問,回答\n" + "".join(f"{n},質問,回答\n" for n in range(17)) + "a,別,回答\n"


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a.csv", "", "a.csv：ファイルが空です。"),
        ("a.csv", DUPLICATE_ROWS, "a.csv の20行目：ID 'a' は、a.csv の2行目ですでに使われています。"),
        (
            "a.jsonl",
            '{"prompt": "質問"}\n{"prompt": "質問", "latency_in_seconds": "速い"}\n',
            "a.jsonl の2行目: latency_in_seconds：1234.5 のような秒数で指定してください",
        ),
        (
            "a.jsonl",
            '{"prompt": "質問"}\n{"prompt": }\n',
            "a.jsonl の2行目：12文字目：有効な JSON ではありません：値が必要です",
        ),
        ("a.json", '[{"prompt": "質問"},]', "有効な JSON ではありません：閉じ括弧の前にカンマがあります。"),
    ],
)
def test_error_in_data_file_is_translated_with_its_location(tmp_path, monkeypatch, name, content, expected):
    monkeypatch.chdir(tmp_path)
    (tmp_path / name).write_text(content, encoding="utf-8")
    with pytest.raises(InputError) as raised:
        shinsa.evaluate(name, metrics=["exact_match"])
    assert expected in localize(describe_error(raised.value), load_translations("ja").gettext)
