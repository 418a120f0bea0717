import shinsa

API_KEY = "sk-redaction0test0123456789"


def test_computed_metric_scores_unredacted_answer_that_is_never_stored(home, monkeypatch):
    monkeypatch.setenv("MAPS_API_KEY", API_KEY)

    @shinsa.metric(threshold=1)
    def keeps_key_secret(case):
        return "sk-" not in case.turns[0].response

    run = shinsa.evaluate([{"prompt": "key?"}], [keeps_key_secret], agent=lambda prompt: f"It is {API_KEY}")
    assert run.status == "failed"
    assert shinsa.load_run(run.id).cases[0].case.turns[0].response == "It is [MAPS_API_KEY]"
    assert not any(API_KEY.encode() in path.read_bytes() for path in home.glob("shinsa.db*"))
