"""A worker starts in the agent's directory if the agent's relative paths need it."""

import pytest

from shinsa.agents.source_files import choose_working_directory


@pytest.mark.parametrize(
    ("source", "expected_directory"),
    [
        ("PROMPT: str = 'prompts/ja.txt'\nopen(PROMPT)", "bot"),
        ("def load(path='prompts/ja.txt'):\n    return open(path, encoding='utf-8')", "bot"),
        ("open(os.path.join('prompts', name))", "bot"),
        ("open(f'prompts/{language}.txt')", "bot"),
        ("glob.glob('prompts/*.txt')", "bot"),
        ("NAME = 'prompts/ja.txt'\n(Path(__file__).parent / NAME).read_text()", "."),
        ("DATA = 'shared.csv'\nopen(DATA)\nopen('prompts/ja.txt')", "."),
    ],
)
def test_working_directory_follows_relative_paths(write_files, source, expected_directory):
    root = write_files({"bot/agent.py": source, "bot/prompts/ja.txt": "", "shared.csv": ""})
    assert choose_working_directory(root / "bot") == root / expected_directory
