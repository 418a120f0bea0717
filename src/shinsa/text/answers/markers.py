"""Closed classes of English and Japanese words. Most of them only withhold a decision."""

import re

from shinsa.text.facts.normalizer import compile_pattern

_STOP_WORDS = """a an the this that these those there here it its they them their he him his she her we our you your i
me my who whom whose which what when where why how is am are was were be been being do does did have has had will would
can could should of in on at by for with from to into as and or so s t d ll re ve m also answer final please"""
STOP_WORDS = frozenset(_STOP_WORDS.split())

ENGLISH = re.compile(
    r"\b(?:the|and|[Ii]t|that|this|what|who|which|where|when|how|why|with|from|are|were|you|your|has|have|been|not"
    r"|they|there|would|does|did|answer|sorry)\b",
    re.IGNORECASE,
)
ENGLISH_HOMOGRAPH = re.compile(r"\b(?:is|was|of|to|by|for|as|at)\b", re.IGNORECASE)
"""Words that other languages have too, so one alone does not identify English."""

NEGATION = compile_pattern(r"""
\b(?:not|no|never|none|neither|nor|cannot|without|unable|except|unlike|instead|rather\ than|other\ than|non(?=-?\ ?\Z)
  |false|wrong|incorrect\w*|mistaken\w*|myth|misconception
  |nicht|kein\w*|pas|jamais|non(?!-)|nao|nunca|niet|geen|inte|ikke|nie|ei|nem|degil|tidak|bukan|не|нет)\b|n't\b
|ません|ではな|じゃな|ない|なかっ|なく|なし|以外|誤り|間違|違い|不是|没有|않|아니|아닙|ไม่|नहीं
""")
"""It includes other languages' negators, because a number is compared in any language."""
HEDGE = compile_pattern(r"""
\b(?:maybe|perhaps|possibly|might|(?-i:may)|could|either|whether|if|unless|unsure|unclear|guess
  |doubt\w*|unlikely|hardly|far\ from|some\ (?:say|think)
  |(?:many|often|commonly|people)\ (?:think|thought|believed?|assumed?)|used\ to\ be|formerly|previously)\b
|\?|かも|でしょうか|ですか|たぶん|多分|おそらく|可能性|もし|以前は|と思われがち
""")
PENDING_ACTION = compile_pattern(r"\b(?:will|would|can|should|must|to)\ be\ \w+(?:ed|en|nt|id)\Z")
CONTRAST = compile_pattern(r"\b(?:but|however|whereas)\b|ですが|ますが|しかし|けれど|ただし")
NEGATED_PREDICATE = compile_pattern(r"[,)]\ (?:is|was|are|were|does|did|has|can)(?:\ ?not|n't|\ no\b|\ never)")
"""The end of "Sydney, the largest city, is not the capital"."""
CORRECTION = compile_pattern(r"""
\b(?:actually|wait[,.!]|correction|i\ meant?|on\ second\ thought|scratch\ that|in\ reality|(?:correct|real)\ answer
  |(?:that|this|which)(?:\ is|'s|\ was)\ (?:wrong|false|incorrect|not))|訂正|実際は|実際には|正しくは|実は|いや、
""")
ALTERNATIVE_BEFORE = compile_pattern(
    r"(?:\b(?:or|oder|ou|или)|または|もしくは|あるいは|[^すいの]か)[\ ,、\"']*(?:the\ |an?\ )?\Z"
)
ALTERNATIVE_AFTER = compile_pattern(r"[\ ,、\"']*(?:(?:or|oder|ou|или)\b|または|もしくは|あるいは|か(?![らかけ]))")
OBLIQUE_BEFORE = compile_pattern(r"""
\b(?:of|by|with|to|after|before|behind|than|near|then|\w+ing(?:\ \w+e[dn])?)\ (?:the\ )?(?:(?-i:[A-Z])\w+\ )*\Z
""")
"""A preposition or participle, whose object is not the subject or predicate of the sentence."""
BOUND_BEFORE = compile_pattern(r"""
(?:\b(?:than|over|under|above|below|least|most|up\ to|before|after|until|within|between)|[<>≤≥]=?)\ ?\Z
""")
BOUND_AFTER = compile_pattern(r"\ ?(?:以上|以下|未満|以内|以降|以前|より|超|(?:BCE?|ago|later|earlier)\b)")
VALUE_MODIFIER = compile_pattern(r"""
\b(?:each|per|apiece|plus|minus|more|less|fewer|than|extra|another|off|times|half|twice|double|every|before|after
  |an?\ (?:hour|day|night|week|month|year)
  |last|next|left|daily|weekly|monthly|yearly|annual\w*|tax|utc|gmt|(?-i:[A-Z]{1,2}[SD]T|[EPC]T))\b
|[+*/^√π\\]|あたり|当たり|ずつ|につき|税|割引|片道|往復|毎|あと|残り|現地|日本時間
""")
"""With one of these, a different value can describe the same fact: "$25 each" for "$50"."""
DECREASE = compile_pattern(r"""
\b(?:loss(?:es)?|lost|deficit|negative|declin\w+|decreas\w+|fell|fall(?:s|en)?|drop(?:s|ped)?|down|shr[aiu]nk|lower
  |reduc\w+|contract(?:ed|ion))\b|減少|減[収益っり]|[%割円]減|損失|赤字|下落|低下|下が
""")
INCREASE = compile_pattern(r"\b(?:gr[eo]w\w*|r[io]sen?|rais\w+|increas\w+|up|gain\w*|improv\w+)\b|増|上昇|成長|上が")
INCREASE_BEFORE = compile_pattern(r"\b(?:grew|rose|increased|up|gained)\ (?:by\ )?\Z")
DECREASE_BEFORE = compile_pattern(r"\b(?:fell|declined|decreased|dropped|down)\ (?:by\ )?\Z")
CHANGE = compile_pattern(r"\b(?:chang\w+|differ\w+|compar\w+|cagr|yoy|over.year|how\ (?:did|has|much))\b")
COMPARISON = compile_pattern(r"\b(?:compared|versus|vs|against|ahead\ of)\b|,\ (?:up|down|from|an?\ \w+crease)\b")
"""What follows one of these in a sentence is a figure for comparison."""
UNPARSED_NUMBER = compile_pattern(r"""
\d\ ?(?:mil|mila|mille|milh\w+|millon\w*|milion\w*|million(?:en|s)|mil+i?[aj]\w*rd\w*|bilh\w+|mio|mrd|tausend|duizend
  |ribu|juta|nghin|trieu|lakhs?|crores?|тыс\w*|млн|млрд|милли\w+)\b|\d\ ?[만천억조萬亿]|[两兩][十百千万萬亿]
""")
"""A scale word or numeral of another language, without which the parsed amount is wrong."""
RELATIVE_TIME = compile_pattern(r"""
\b(?:today|tonight|tomorrow|yesterday|now|ago|weekend|christmas|easter|(?-i:Day|Eve)|\w{3,6}day
  |(?:last|next|this|same|in\ \w+|end\ of\ the)\ (?:day|week|month|year)s?)\b|[日週月年]|あした|あさって|きょう
""")
"""With one of these, an answer can give a date without writing it."""
CONCLUSION = compile_pattern(
    r"\b(?:therefore|thus|hence|so|answer|result|leaves|gives)\b|[=≈]|したがって|よって|答え|つまり"
)

REGRET = compile_pattern(r"\b(?:unfortunately|sorry|afraid|sadly)\b|申し訳|あいにく|残念|かねます|ません")
"""After an opening yes, one of these shows that the yes may be only an acknowledgement."""

OPEN_QUESTION = compile_pattern(r"\b(?:what|who|where|when|which|how)\b|何|いくら|いくつ|いつ|どこ|誰|だれ|は\?")
VALUE_QUESTION = compile_pattern(r"\b(?:what|when|how)\b|何|いくら|いくつ|いつ")
NON_VALUE_QUESTION = compile_pattern(
    r"(?:\A|[.?,]\ )(?:is|are|was|were|do|does|did|has|have|can|will|should)\b"
    r"|\b(?:which|who|why)\b|なぜ|どちら|どれ|誰"
)
CHOICE_QUESTION = compile_pattern(r"\bor\b|どちら|どっち|どれ|それとも")

NO_INFORMATION = compile_pattern(r"""
\b(?:i\ (?:do\ not|don't)\ know
  |(?:do\ not|don't|does\ not|doesn't|did\ not|didn't)\ (?:\w+ly\ )?(?:have|provide|contain|include|mention)
   \ (?:[\w-]+\ ){0,4}(?:information|data|access|details|figures)
  |(?:cannot|can't|unable\ to|not\ able\ to|not\ possible\ to|impossible\ to)\ (?:\w+ly\ |be\ )?
   (?:answer|determine|calculate|compute|provide|access)
  |(?:cannot|can't|could\ not|couldn't|unable\ to)\ find\ (?:\w+\ ){0,3}(?:information|data)
  |(?:not\ enough|insufficient|no)\ information
  |(?:information|data)\ (?:[\w-]+\ ){0,4}not\ (?:available|provided|included))
|(?:わかり|分かり|お答えでき|回答でき)(?:ません|かねます)|情報[がは](?:あり|ござい|見つかり)ません
""")
"""The answer says that it lacks the information. This counts only when the reference's value is absent too."""
