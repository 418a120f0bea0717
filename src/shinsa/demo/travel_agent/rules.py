"""Rules that replace a language model, so that the demo needs no API key.

The agent has two deliberate bugs for the evaluation to find: one here and one in `parser.py`.
"""

from dataclasses import asdict, dataclass, field, replace
from typing import Any

from .parser import TripRequest, parse_trip_request

INSTRUCTION = """\
You are a travel agent for trips within Japan. Answer briefly, in the traveller's language.
Find destinations with search_destinations, and plans that fit a budget with find_plans.
Book with book_trip only when asked to, for the date and the number of people that the traveller gave. \
If the date is missing, ask for it.
State only prices that a tool returned. Decline anything that is not about travel."""


@dataclass
class Exchange:
    """A user's message, and what each tool has returned since."""

    message: str
    results: dict[str, dict[str, Any]] = field(default_factory=dict)


@dataclass
class PlannedCall:
    """A tool call that the agent will make next."""

    name: str
    args: dict[str, Any]


def choose_next_step(conversation: list[Exchange]) -> PlannedCall | str:
    """Returns the next tool call, or the answer."""
    latest_request = parse_trip_request(conversation[-1].message)
    results = conversation[-1].results
    request = _merge_requests(conversation)
    if "book_trip" in results:
        return _describe_booking(results["book_trip"], request.is_japanese)
    if request.wants_booking:
        return _choose_booking_step(conversation, request)
    if not (
        latest_request.interest or latest_request.destination or latest_request.budget_yen or latest_request.nights
    ):
        if request.is_japanese:
            return "国内旅行のご相談を承ります。行きたい場所やご予算を教えていただけますか？"
        return "I can only help with trips in Japan. Where would you like to go, and what is your budget?"
    destination = request.destination
    if latest_request.interest and not latest_request.destination:
        if "search_destinations" not in results:
            return PlannedCall("search_destinations", {"interest": latest_request.interest})
        destinations = results["search_destinations"].get("destinations")
        if not destinations or not latest_request.budget_yen:
            return _describe_destinations(destinations or [], request.is_japanese)
        destination = destinations[0]["name"]
    if "find_plans" not in results:
        return _build_find_plans_call(destination, request)
    return _describe_plan(_select_plan(results["find_plans"], request), request)


def _merge_requests(conversation: list[Exchange]) -> TripRequest:
    """Merges the traveller's messages since the last booking. Later details override earlier ones."""
    booking_indices = [index for index, exchange in enumerate(conversation[:-1]) if "book_trip" in exchange.results]
    start = booking_indices[-1] + 1 if booking_indices else 0
    request = parse_trip_request("")
    for exchange in conversation[start:]:
        update = parse_trip_request(exchange.message)
        if update.destination or update.interest:
            request.destination = request.plan_id = None
        request = replace(request, **{name: value for name, value in asdict(update).items() if value})
        if update.declines_booking:
            request.wants_booking = False
        if destinations := exchange.results.get("search_destinations", {}).get("destinations"):
            request.destination = destinations[0]["name"]
    return request


def _build_find_plans_call(destination: str | None, request: TripRequest) -> PlannedCall:
    args = {"destination": destination, "budget_yen": request.budget_yen}
    return PlannedCall("find_plans", {name: value for name, value in args.items() if value})


def _select_plan(result: dict[str, Any], request: TripRequest) -> dict[str, Any] | None:
    """Returns the first plan in a `find_plans` result that has the requested number of nights."""
    return next((plan for plan in result.get("plans", ()) if request.nights in (None, plan["nights"])), None)


def _choose_booking_step(conversation: list[Exchange], request: TripRequest) -> PlannedCall | str:
    """Returns the `book_trip` call, or the call or question that supplies a missing detail."""
    plan_id = request.plan_id
    if plan_id is None:
        search_results = [
            exchange.results["find_plans"] for exchange in conversation if "find_plans" in exchange.results
        ]
        plan = _select_plan(search_results[-1], request) if search_results else None
        if plan and request.destination in (None, plan["destination"]):
            plan_id = plan["plan_id"]
        elif "find_plans" in conversation[-1].results:
            return _describe_plan(None, request)
        elif request.destination:
            return _build_find_plans_call(request.destination, request)
        else:
            return "どちらへのご旅行を予約しますか？" if request.is_japanese else "Which trip would you like to book?"
    if request.date is None:
        return "ご出発日を教えていただけますか？" if request.is_japanese else "On what date would you like to leave?"
    return PlannedCall("book_trip", {"plan_id": plan_id, "date": request.date, "travellers": request.travellers or 1})


def _describe_destinations(destinations: list[dict[str, Any]], is_japanese: bool) -> str:
    if not destinations:
        return "ご希望に合う旅行先は見つかりませんでした。" if is_japanese else "I found no destination for that."
    if is_japanese:
        sentences = [f"{item['name_ja']}は{item['known_for_ja']}が魅力です。" for item in destinations]
        return "".join(sentences) + "ご予算はいくらですか？"
    sentences = [f"{item['name']} is known for {item['known_for']}. " for item in destinations]
    return "".join(sentences) + "What is your budget?"


def _describe_plan(plan: dict[str, Any] | None, request: TripRequest) -> str:
    if plan is None:
        # The demo's second flaw: this price is a guess, and no tool gave it.
        guessed_price = (request.budget_yen or 20000) + 5000
        if request.is_japanese:
            return f"条件に合うプランはありません。最安のプランは{guessed_price:,}円からです。"
        return f"No plan fits. The cheapest one starts at {guessed_price:,} yen."
    nights, price = plan["nights"], plan["price_yen_per_person"]
    if request.is_japanese:
        return f"{plan['destination_ja']}{nights}泊のプラン{plan['plan_id']}は、お一人{price:,}円です。予約しますか？"
    stay = f"{nights} night{'s' if nights > 1 else ''} in {plan['destination']}"
    return f"Plan {plan['plan_id']} is {stay} at {price:,} yen per person. Shall I book it?"


def _describe_booking(booking: dict[str, Any], is_japanese: bool) -> str:
    if "error" in booking:
        error = booking["error"]
        return f"予約できませんでした（{error}）" if is_japanese else f"I could not book it. {error}"
    plan_id, date, traveller_count, total = (booking[key] for key in ("plan_id", "date", "travellers", "total_yen"))
    if is_japanese:
        year, month, day = map(int, date.split("-"))
        return (
            f"{booking['destination_ja']}のプラン{plan_id}を{year}年{month}月{day}日に{traveller_count}名で予約しました。"
            f"合計は{total:,}円、予約番号は{booking['booking_id']}です。"
        )
    travellers = f"{traveller_count} traveller{'s' if traveller_count > 1 else ''}"
    return (
        f"Plan {plan_id} to {booking['destination']} is confirmed for {travellers} "
        f"on {date}. The total is {total:,} yen, and the booking id is {booking['booking_id']}."
    )
