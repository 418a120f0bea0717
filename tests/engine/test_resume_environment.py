"""`resume` refuses an agent whose settings changed through the process environment."""

import pytest

import shinsa
from shinsa.core import InputError
from shinsa.store import Store

SOURCE = "import os\ndef answer(prompt): return os.environ['TONE'] + os.getenv('BOT_MODEL', '') + os.getenv('PORT', '')"


@pytest.mark.slow
def test_changed_setting_is_refused_but_other_variables_may_change(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "bot.py").write_text(SOURCE)
    (tmp_path / ".env").write_text("TONE=formal")
    monkeypatch.setenv("BOT_MODEL", "small")
    rows = [{"prompt": prompt, "reference": "formalsmall"} for prompt in "ab"]
    run = shinsa.evaluate(rows, ["exact_match"], agent="bot.py:answer")
    with Store() as store:
        entry = store.runs.load_attempts(run.id)[-1]
        entry.answered, entry.attempt.scores = False, {}
        store.runs.save_case(run.id, entry)
    for name in ("TONE", "BOT_MODEL"):
        with monkeypatch.context() as patch:
            patch.setenv(name, "other")
            with pytest.raises(InputError, match=f"The agent changed.*{name}"):
                shinsa.resume(run.id)
    monkeypatch.setenv("PORT", "")
    assert shinsa.resume(run.id).passed
