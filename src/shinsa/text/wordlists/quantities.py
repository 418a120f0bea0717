"""Number words, units and the calendar."""

SMALL_NUMBERS = """zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen
sixteen seventeen eighteen nineteen"""
TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
ORDINALS = """first second third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth thirteenth fourteenth
fifteenth sixteenth seventeenth eighteenth nineteenth twentieth"""
SCALES = {"dozen": 12, "hundred": 100, "thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}
SHORT_SCALES = {"k": 10**3, "K": 10**3, "M": 10**6, "mn": 10**6, "B": 10**9, "bn": 10**9}

KANJI_DIGITS = "〇一二三四五六七八九"
KANJI_SCALES = {"十": 10, "百": 100, "千": 10**3, "万": 10**4, "億": 10**8, "兆": 10**12}
KANA_NUMBERS = {
    "ひとり": (1, "person"),
    "ふたり": (2, "person"),
    "ひとつ": (1, ""),
    "ふたつ": (2, ""),
    "みっつ": (3, ""),
}
NOT_NUMBERS = """十分 万一 万が一 一番 一度 一時的 一時 一回り 一人ひとり 一人一人 一つ一つ
一つひとつ 一部 一点張り 一本化 一日中
一年中 一歩 一種 一面 一層 一通り 一段 一体 六本木 四日市 十日町 三日月 八日市 二日酔い 万歳 万人 万全 千歳 一位一体"""
"""Words that look like a numeral and its counter."""
AFTER_COUNTER = "様分間前後目以程半未強弱用部当連付"
"""Kanji that may follow a kanji numeral's counter. Before any other, the numeral is part of a word."""

CURRENCIES = {
    "JPY": "¥ JP¥ yen jpy 円",
    "USD": "$ US$ dollar dollars usd ドル 米ドル",
    "EUR": "€ euro euros eur ユーロ",
    "GBP": "£ gbp",
    "KRW": "₩ krw ウォン",
    "CNY": "yuan cny rmb 人民元 元",
    "INR": "₹ rupee rupees inr ルピー",
    "AUD": "A$ aud 豪ドル",
    "CAD": "C$ cad",
}
UNITS: list[tuple[str, float, str]] = [
    ("USD", 0.01, "cent cents セント"),
    ("percent", 1, "% percent per_cent pct パーセント"),
    ("percent", 10, "割"),
    ("person", 1, "person persons people guest guests traveler travelers traveller travellers passenger passengers"),
    ("person", 1, "adult adults child children pax 人 名 名様 人様"),
    ("night", 1, "night nights 泊 晩"),
    ("day", 1, "day days business_day business_days working_days 日 日間 営業日"),
    ("day", 7, "week weeks 週 週間"),
    ("month", 1, "month months ヶ月 か月 カ月 ヵ月 ケ月 箇月"),
    ("year", 1, "year years yr yrs 年 年間 歳 才"),
    ("second", 1, "second seconds sec secs 秒 秒間"),
    ("second", 0.001, "ms millisecond milliseconds ミリ秒"),
    ("second", 60, "minute minutes min mins 分 分間"),
    ("second", 3600, "hour hours hr hrs h 時間"),
    ("metre", 1, "m meter meters metre metres メートル"),
    ("metre", 0.001, "mm millimeter millimeters millimetre millimetres ミリメートル ミリ"),
    ("metre", 0.01, "cm centimeter centimeters centimetre centimetres センチメートル センチ"),
    ("metre", 1000, "km kilometer kilometers kilometre kilometres キロメートル"),
    ("mile", 1, "mi mile miles マイル"),
    ("inch", 1, "inch inches インチ"),
    ("inch", 12, "ft foot feet フィート"),
    ("gram", 1, "g gram grams グラム"),
    ("gram", 0.001, "mg milligram milligrams ミリグラム"),
    ("gram", 1000, "kg kilogram kilograms kilo kilos キログラム"),
    ("gram", 10**6, "ton tons tonne tonnes トン"),
    ("pound", 1, "lb lbs"),
    ("ounce", 1, "oz ounce ounces オンス"),
    ("litre", 1, "l liter liters litre litres リットル"),
    ("litre", 0.001, "ml cc milliliter milliliters millilitre millilitres ミリリットル"),
    ("celsius", 1, "°c degrees_celsius degrees_c celsius 度c"),
    ("fahrenheit", 1, "°f degrees_fahrenheit degrees_f fahrenheit"),
    ("km/h", 1, "km/h kph"),
    ("mph", 1, "mph"),
    ("kilobyte", 1, "kb kilobytes"),
    ("megabyte", 1, "mb megabytes"),
    ("gigabyte", 1, "gb gigabytes"),
    ("terabyte", 1, "tb terabytes"),
    ("volt", 1, "v volt volts"),
    ("watt", 1, "w watt watts ワット"),
    ("watt", 1000, "kw kilowatts キロワット"),
    ("newton metre", 1, "nm n·m n・m"),
    ("", 1, "° degree degrees 度 キロ ポンド pound pounds st nd rd th s"),
    ("", 1, "つ 個 件 本 枚 台 回 冊 匹 頭 杯 点 室 部屋 席 階 番 位 号 種類 軒"),
    ("", 1, "箇所 か所 ヶ所 カ所 便 倍 代 世紀 章 社 校 食"),
]
"""The base unit, the multiplier and the spellings, with `_` for a space. The unit "" is compatible with any other."""

MONTHS = "january february march april may june july august september october november december"
ERAS = {"令和": 2018, "平成": 1988, "昭和": 1925, "大正": 1911, "明治": 1867}
"""The Gregorian year before each era's first year."""
MORNING = "午前 朝 深夜"
AFTERNOON = "午後 夕方 夜 晩"

PER_PERSON = r"お?(?:[1一]\ ?[人名]|ひとり)(?:様|さま)?(?:あたり|当たり|につき|(?=[\ 、]?[¥$]?[\d,.万千]{2,}))"
MINUS = r"minus |negative |マイナス|氷点下|零下|[▲△]"
APPROXIMATION_BEFORE = r"(?:about|around|approx\w*\.?|roughly|nearly|almost|over|under|than|約|およそ|おおよそ|~|≈) ?\Z"
APPROXIMATION_AFTER = r"ほど|程度|くらい|ぐらい|前後|弱|強|近く|余り|以上|以下| or so"
