"""Detects layout defects and untranslated messages in an open page."""

import os
import re
from functools import cache
from importlib.resources import files
from pathlib import Path

import polib

WIDTHS = (390, 820, 1280)
SCREENSHOT_DIRECTORY = os.environ.get("SHINSA_TEST_SCREENSHOTS")

_FIND_LAYOUT_FAULTS = """() => {
  const describe = (item) => `<${item.localName}> ${item.textContent.trim().replace(/\\s+/g, ' ').slice(0, 40)}`;
  const listVisible = (selector) => [...document.querySelectorAll(selector)].filter((item) => item.checkVisibility());
  const { scrollWidth, clientWidth } = document.documentElement;
  const defects = [];
  if (scrollWidth > clientWidth) {
    const overflowing = listVisible("body *").filter((item) => item.getBoundingClientRect().right > clientWidth + 1);
    defects.push(`horizontal scroll to ${scrollWidth}px: ${overflowing.slice(-1).map(describe)}`);
  }
  for (const element of listVisible(".scroll, nav")) {
    if (element.scrollWidth > element.clientWidth + 1) defects.push(`horizontal scroll in ${describe(element)}`);
  }
  for (const element of listVisible("a[href]:not(svg a), button")) {
    if (element.getBoundingClientRect().width < 1) defects.push(`zero width: ${describe(element)}`);
  }
  for (const element of listVisible("tbody th")) {
    const { width, height } = element.getBoundingClientRect();
    if (width < 70 && height > 60) defects.push(`${Math.round(width)}px wide: ${describe(element)}`);
  }
  return defects;
}"""
_LIST_TEXTS = """() => {
  const walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
  const texts = [];
  while (walker.nextNode()) {
    if (!walker.currentNode.parentElement.closest("script, pre, code, textarea")) texts.push(walker.currentNode.data);
  }
  for (const name of ["title", "placeholder", "aria-label", "data-label"]) {
    texts.push(...[...document.querySelectorAll(`[${name}]`)].map((element) => element.getAttribute(name)));
  }
  return texts.map((text) => text.trim()).filter(Boolean);
}"""
_ENGLISH_SENTENCE = re.compile(r"\b[A-Za-z]+(?: [a-z']+\b,?){3,}")


@cache
def _load_translated_ids():
    paths = Path(str(files("shinsa"))).glob("**/locale/ja/*.po")
    return {entry.msgid for path in paths for entry in polib.pofile(str(path)) if entry.msgstr != entry.msgid}


def find_untranslated_texts(page):
    """Returns the texts that are a catalog id or an English sentence. The page's data must not be in English."""
    texts = dict.fromkeys(page.evaluate(_LIST_TEXTS))
    message_ids = {message_id for message_id in _load_translated_ids() if message_id[:1].isupper()}
    return [text for text in texts if text in message_ids or _ENGLISH_SENTENCE.search(text)]


def find_layout_faults(page, name):
    """Returns the defects at each of WIDTHS, and saves screenshots if SHINSA_TEST_SCREENSHOTS names a directory."""
    defects = []
    for width in WIDTHS:
        page.set_viewport_size({"width": width, "height": 844})
        defects += [f"{name} at {width}px: {defect}" for defect in page.evaluate(_FIND_LAYOUT_FAULTS)]
        if SCREENSHOT_DIRECTORY:
            file_name = f"{re.sub(r'\W+', '-', name).strip('-')}-{width}.png"
            # A `full_page` screenshot would reset Chromium's touch emulation.
            page.set_viewport_size({"width": width, "height": page.evaluate("document.documentElement.scrollHeight")})
            page.screenshot(path=Path(SCREENSHOT_DIRECTORY, file_name))
    return defects
