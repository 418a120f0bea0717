"""Groups a case's questions into as few judge requests as possible, and returns a verdict for each."""

import asyncio
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

from shinsa.core import Case, Message, ModelError, ModelSpec, RunStopped, Verdict, to_json
from shinsa.core.messages import get_error_message
from shinsa.judge.passages import build_passage_question, split_into_passages
from shinsa.judge.questions import JudgeSpec, Question
from shinsa.judge.requests import Vote, build_prompt, parse_votes
from shinsa.judge.sampler import BatchPendingError, JudgeRequest, Sampler
from shinsa.judge.severity import MINOR_VALUE, apply_severity, build_confirmation
from shinsa.judge.video_input import MAX_FRAMES, Clip
from shinsa.judge.votes import ADAPTIVE_VOTE_COUNT, compute_final_value, count_initial_votes, count_next_votes

MAX_QUESTIONS = 30
"""The limit for one request. More questions would exceed providers' schema limits and reduce the judge's accuracy."""

MAX_SEPARATE_TURNS = 20
"""Each request repeats the earlier turns, so questions on the turns after this many share their requests."""

MAX_ROUNDS = 4
"""Up to three rounds of votes, and one more for verdicts that were missing from replies."""


@dataclass
class QuestionVotes:
    """A question and the votes received so far. Metrics that ask an identical question share one instance."""

    question: Question
    judge_spec: JudgeSpec
    metric_names: list[str]
    votes: list[Vote] = field(default_factory=list)
    request_keys: list[str] = field(default_factory=list)
    error: str | None = None
    sentences: list[QuestionVotes] = field(default_factory=list)
    """For a passage, the questions that were merged into it."""

    @property
    def vote_count(self) -> int | None:
        """A screening question is asked once by default, since its confirmation is the second vote."""
        is_screening = self.question.question_type.stage == "screening"
        return self.judge_spec.vote_count or (1 if is_screening else None)

    @property
    def final_value(self) -> float | None:
        question_type = self.question.question_type
        pass_value = MINOR_VALUE if question_type.stage == "confirmation" else 1.0
        return compute_final_value(
            [question_type.values[vote.label] for vote in self.votes], self.vote_count, pass_value
        )

    def add_votes(self, votes: Iterable[Vote]) -> None:
        """Appends `votes` up to the vote count. A request shared with other questions may return more than that."""
        self.votes = [*self.votes, *votes][: self.vote_count or ADAPTIVE_VOTE_COUNT]

    def build_verdict(self, question: Question) -> Verdict:
        verdict = Verdict(question.id, question.text, turn=question.turn, rubric=question.rubric)
        verdict.votes = [vote.label for vote in self.votes]
        verdict.requests = list(dict.fromkeys(self.request_keys))
        if (value := self.final_value) is None:
            verdict.error = self.error or Message(
                t"The judge gave {len(self.votes)} readable vote(s), too few to decide."
            )
            return verdict
        majority_votes = [vote for vote in self.votes if question.question_type.values[vote.label] == value]
        verdict.value = value
        verdict.label = Counter(vote.label for vote in majority_votes).most_common(1)[0][0]
        representative_vote = next(vote for vote in majority_votes if vote.label == verdict.label)
        verdict.reason, verdict.quote = representative_vote.reason, representative_vote.quote
        verdict.split = len(majority_votes) < len(self.votes)
        return verdict


@dataclass
class QuestionGroup:
    """Questions sent in one request, because they use the same judge and evidence."""

    case: Case
    model: ModelSpec
    members: list[QuestionVotes] = field(default_factory=list)

    def can_add(self, question: Question) -> bool:
        questions = [question, *(member.question for member in self.members)]
        clips = {media for member in questions for media in member.media if isinstance(media, Clip)}
        return len(questions) <= MAX_QUESTIONS and sum(clip.frame_count for clip in clips) <= MAX_FRAMES

    def build_request(self, members: Sequence[QuestionVotes]) -> JudgeRequest:
        questions = [member.question for member in members]
        prompt = build_prompt(self.case, questions, [_get_evidence_turn(self.case, question) for question in questions])
        return JudgeRequest(self.model, prompt, Counter(name for member in members for name in member.metric_names))


class QuestionPlan:
    """A case's questions, grouped into requests. Checks that need no judge keep their index in the results."""

    def __init__(self, case: Case, checks: Mapping[str, Sequence[Verdict | Question]]) -> None:
        self._entries: dict[str, list[Verdict | tuple[Question, QuestionVotes]]] = {name: [] for name in checks}
        members_by_scope: dict[tuple[object, int | None], dict[object, QuestionVotes]] = {}
        for name, metric_checks in checks.items():
            for question in metric_checks:
                if isinstance(question, Verdict):
                    self._entries[name].append(question)
                    continue
                question_type, judge_spec = question.question_type, question.judge_spec
                if judge_spec is None:
                    self._entries[name].append(question.resolve_without_judge())
                    continue
                judge_key = to_json(judge_spec.model), question_type.view, None if judge_spec.shares_requests else name
                question_key = (
                    judge_spec.vote_count,
                    to_json([question_type, question.text, question.data]),
                    question.media,
                )
                members = members_by_scope.setdefault((judge_key, _get_evidence_turn(case, question)), {})
                question_votes = members.setdefault(question_key, QuestionVotes(question, judge_spec, []))
                question_votes.metric_names.append(name)
                self._entries[name].append((question, question_votes))
        shared_members: dict[object, list[QuestionVotes]] = {}
        for (key, turn), members in members_by_scope.items():
            shared_key = key, turn and min(turn, MAX_SEPARATE_TURNS)
            shared_members.setdefault(shared_key, []).extend(_merge_sentences(list(members.values())))
        self.groups = [group for shared in shared_members.values() for group in _split_into_requests(case, shared)]

    def build_verdicts(self) -> dict[str, list[Verdict]]:
        return {
            name: [entry if isinstance(entry, Verdict) else entry[1].build_verdict(entry[0]) for entry in entries]
            for name, entries in self._entries.items()
        }


def _split_into_requests(case: Case, members: Iterable[QuestionVotes]) -> list[QuestionGroup]:
    """`members` must have the same judge and view."""
    groups: list[QuestionGroup] = []
    for member in members:
        if not groups or not groups[-1].can_add(member.question):
            groups.append(QuestionGroup(case, member.judge_spec.model))
        groups[-1].members.append(member)
    return groups


def _merge_sentences(members: list[QuestionVotes]) -> list[QuestionVotes]:
    """Replaces the sentences of a long response with passages, so that the number of requests stays bounded."""
    merged = []
    for indexes in split_into_passages([member.question for member in members]):
        sentences = [members[index] for index in indexes]
        if len(sentences) == 1:
            merged += sentences
        else:
            question = build_passage_question([sentence.question for sentence in sentences])
            metric_names = [name for sentence in sentences for name in sentence.metric_names]
            merged.append(QuestionVotes(question, sentences[0].judge_spec, metric_names, sentences=sentences))
    return merged


def _resolve_passages(groups: Iterable[QuestionGroup]) -> list[QuestionGroup]:
    """Copies each passage's pass or error to its sentences. Returns requests for the remaining sentences."""
    sentence_groups = []
    for group in groups:
        pending = []
        for passage in group.members:
            for sentence in passage.sentences:
                sentence.request_keys += passage.request_keys
                if passage.final_value in (1, None):
                    sentence.votes, sentence.error = passage.votes, passage.error
                else:
                    pending.append(sentence)
        sentence_groups += _split_into_requests(group.case, pending)
    return sentence_groups


def _get_evidence_turn(case: Case, question: Question) -> int | None:
    """Returns the turn index for the evidence. In a single-turn case, turn 0 equals the whole conversation."""
    if question.question_type.view == "alone":
        return None
    return 0 if len(case.turns) == 1 else question.turn


class Judge:
    """Collects votes on questions through a `Sampler`, and confirms the faults that screening finds."""

    def __init__(self, sampler: Sampler) -> None:
        self.sampler = sampler

    async def decide_checks(
        self, case: Case, checks: Mapping[str, Sequence[Verdict | Question]]
    ) -> dict[str, list[Verdict]]:
        """Returns a verdict for each check, by metric name and in order. A failed question's verdict has `error`."""
        if not any(checks.values()):
            return {name: [] for name in checks}
        verdicts = await self._collect_verdicts(case, checks)
        screened = {
            (name, index): (check, verdicts[name][index])
            for name, metric_checks in checks.items()
            for index, check in enumerate(metric_checks)
            if isinstance(check, Question) and check.judge_spec and check.question_type.stage == "screening"
        }
        if not screened:
            return verdicts
        confirmations: dict[str, dict[int, Question]] = {}
        for (name, index), (question, verdict) in screened.items():
            if confirmation := build_confirmation(question, verdict):
                confirmations.setdefault(name, {})[index] = confirmation
        confirmed = await self._collect_verdicts(
            case, {name: [*metric_questions.values()] for name, metric_questions in confirmations.items()}
        )
        confirmed_by_index = {
            name: dict(zip(metric_questions, confirmed[name], strict=True))
            for name, metric_questions in confirmations.items()
        }
        for (name, index), (_, verdict) in screened.items():
            verdicts[name][index] = apply_severity(verdict, confirmed_by_index.get(name, {}).get(index))
        return verdicts

    async def _collect_verdicts(
        self, case: Case, checks: Mapping[str, Sequence[Verdict | Question]]
    ) -> dict[str, list[Verdict]]:
        plan = QuestionPlan(case, checks)
        if plan.groups:
            await asyncio.gather(*map(self._collect_votes, plan.groups))
            await asyncio.gather(*map(self._collect_votes, _resolve_passages(plan.groups)))
        return plan.build_verdicts()

    async def _collect_votes(self, group: QuestionGroup) -> None:
        undecided = group.members
        sample_indices = range(max(count_initial_votes(member.vote_count) for member in undecided))
        for _ in range(MAX_ROUNDS):
            request = group.build_request(undecided)
            parse_reply = partial(parse_votes, questions=[member.question for member in undecided])
            try:
                await self.sampler.check_judge(request.spec)
                key = self.sampler.resolve_cache_key(request)
                for member in undecided:
                    member.request_keys.append(key)
                replies = await self.sampler.get_samples(request, sample_indices, parse_reply, key)
            except (ModelError, RunStopped, BatchPendingError) as error:
                for member in undecided:
                    member.error = get_error_message(error)
                return
            for index, member in enumerate(undecided):
                member.add_votes(reply[index] for reply in replies if index in reply)
            if not (undecided := [member for member in undecided if member.final_value is None]):
                return
            next_count = max(count_next_votes(len(member.votes), member.vote_count) for member in undecided)
            sample_indices = range(sample_indices.stop, sample_indices.stop + next_count)
