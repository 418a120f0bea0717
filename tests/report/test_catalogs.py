"""Every message in the Python source has a Japanese entry."""

import polib
import pytest
from support.messages import PLACEHOLDER, SOURCE_ROOT, has_words, iter_message_ids

from shinsa.metrics.registry import METRICS
from shinsa.report.html import load_translations


@pytest.mark.slow
def test_every_message_in_the_source_has_a_japanese_entry():
    untranslated = []
    for path in sorted(SOURCE_ROOT.rglob("*.py")):
        # A report is rendered without the console's catalogs.
        packages = ["shinsa.server.console"] * path.is_relative_to(SOURCE_ROOT / "server")
        gettext = load_translations("ja", *packages).gettext
        untranslated += [(path.name, i) for i in iter_message_ids(path) if has_words(i) and gettext(i) == i]
    assert untranslated == []


def test_translations_have_the_placeholders_of_their_ids():
    entries = [entry for path in SOURCE_ROOT.rglob("*.po") for entry in polib.pofile(str(path)) if entry.msgstr]
    assert len(entries) > 1000
    for entry in entries:
        names = set(PLACEHOLDER.findall(entry.msgid))
        assert set(PLACEHOLDER.findall(entry.msgstr)) == names, entry.msgid
        if names and "%(" not in PLACEHOLDER.sub("", entry.msgid):
            assert entry.msgstr % dict.fromkeys(names, "value"), entry.msgid


def test_every_metric_description_and_unit_has_a_japanese_entry():
    gettext = load_translations("ja").gettext
    metric_classes = map(METRICS.get_plugin, METRICS.list_names())
    texts = {text for cls in metric_classes for text in (cls.__doc__.strip().partition("\n")[0], cls.unit) if text}
    assert len(texts) > 70
    assert [text for text in texts if gettext(text) == text] == []
