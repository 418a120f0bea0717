from itertools import permutations

from shinsa.host.state.turns import read_recorded_turns


def test_a_stopped_turn_keeps_its_text_in_any_order_of_events():
    message = {"author": "user", "content": {"parts": [{"text": "story"}]}}
    replies = [
        {"author": "shop", "content": {"role": "model", "parts": [{"text": "Once upon"}]}},
        {"author": "shop", "interrupted": True},
        {"author": "shop", "error_code": "INVOCATION_ABORTED"},
    ]
    for ordered_replies in permutations(replies):
        [(turn, state, error)] = read_recorded_turns([message, *ordered_replies])
        assert (turn.response, state, error) == ("Once upon", "stopped", None)
