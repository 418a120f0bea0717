"""The public names for writing a plugin. See docs/extending.md."""

from shinsa.agents.base import Agent, Conversation
from shinsa.agents.loader import AGENT_LOADERS, AgentLoadOptions
from shinsa.core import Case, InputError, Media, ModelError, NotApplicable, Price, Score, Turn, Usage, Verdict
from shinsa.formats.readers import READERS, DataSource, Reader
from shinsa.judge.questions import Question, QuestionType
from shinsa.metrics.base import JudgedMetric, Metric
from shinsa.metrics.registry import METRICS
from shinsa.models.endpoints import PROVIDERS
from shinsa.models.prompt import Reply
from shinsa.models.providers.plugin import ModelProvider, ModelRequest

__all__ = [
    "AGENT_LOADERS",
    "METRICS",
    "PROVIDERS",
    "READERS",
    "Agent",
    "AgentLoadOptions",
    "Case",
    "Conversation",
    "DataSource",
    "InputError",
    "JudgedMetric",
    "Media",
    "Metric",
    "ModelError",
    "ModelProvider",
    "ModelRequest",
    "NotApplicable",
    "Price",
    "Question",
    "QuestionType",
    "Reader",
    "Reply",
    "Score",
    "Turn",
    "Usage",
    "Verdict",
]
