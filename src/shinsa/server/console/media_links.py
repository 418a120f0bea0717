"""Media URLs for the report macros that the console renders."""

from typing import Any

from shinsa.core import AgentInfo, Media
from shinsa.report.attachments import EmbeddedMedia, MediaEmbedder, OmissionReason
from shinsa.results.pages.html import build_case_context
from shinsa.server.console.files import INLINE_MIME_TYPES, normalize_mime_type
from shinsa.server.console.renderer import build_media_url
from shinsa.store.database import get_media_cache_directory


class ConsoleAttachments(MediaEmbedder):
    """Links to media by digest if `stored` is true. Session media is not in the store, so it is embedded."""

    def __init__(self, stored: bool) -> None:
        super().__init__(get_media_cache_directory())
        self._stored = stored

    def embed_media(self, media: Media) -> EmbeddedMedia | OmissionReason:
        mime_type = normalize_mime_type(media.mime_type)
        if not INLINE_MIME_TYPES.fullmatch(mime_type):
            return "unplayable"
        if self._stored and media.digest:
            return EmbeddedMedia("", mime_type.partition("/")[0], build_media_url(media))
        attachment = super().embed_media(media)
        return attachment._replace(id="") if isinstance(attachment, EmbeddedMedia) else attachment


def build_conversation_context(agents: list[AgentInfo] | None = None, *, stored: bool = True) -> dict[str, Any]:
    return build_case_context(ConsoleAttachments(stored), agents or [])
