"""A Hypothesis strategy for text made of tokens that the number, date and grammar parsers recognize."""

from hypothesis import strategies as st

TOKENS = """
0 1 2 12 31 2025 99999999999999999999 , . - / : $ ¥ % ( ) ? 。 、 \0 ٣ ² İ ſ ß @ ** `
万 千 十 一 〇 円 年 月 日 時 分 半 令和 元 午後 あたり 右 ない ません から か 京都 プラン ー 御
one hundred and a an half hour May not no or from to left pm k kg A1 x_ total about
"""

_token = st.tuples(st.sampled_from(TOKENS.split()), st.sampled_from(["", " ", "", "\n"])).map("".join)
edge_case_text = st.lists(_token, min_size=1, max_size=10).map("".join)
