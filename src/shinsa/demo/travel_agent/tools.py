"""The agent's three tools, over a small fictional catalogue. No real booking is made."""

import datetime
from typing import Any, NamedTuple


class TravelPlan(NamedTuple):
    """A package tour. `price_yen` is per person."""

    id: str
    destination: str
    nights: int
    price_yen: int


# Name, Japanese name, interests, and what it is known for in English and in Japanese.
DESTINATIONS = [
    ("Hakodate", "函館", "night view,seafood", "the night view from Mount Hakodate", "函館山からの夜景と朝市の海鮮"),
    ("Nagasaki", "長崎", "night view,history", "the night view from Mount Inasa", "稲佐山からの夜景と洋館の街並み"),
    ("Kyoto", "京都", "temples,history", "old temples and gardens", "歴史ある寺社と庭園"),
    ("Hakone", "箱根", "hot springs,nature", "hot springs with views of Mount Fuji", "富士山を望む温泉"),
    ("Okinawa", "沖縄", "beaches,nature", "white beaches and coral reefs", "白い砂浜とサンゴ礁の海"),
    ("Fukuoka", "福岡", "food,seafood", "ramen at street stalls", "屋台のラーメンともつ鍋"),
]
PLANS = [
    TravelPlan("HKD-1", "Hakodate", 1, 28000),
    TravelPlan("HKD-2", "Hakodate", 2, 39000),
    TravelPlan("NGS-1", "Nagasaki", 1, 26000),
    TravelPlan("NGS-2", "Nagasaki", 2, 42000),
    TravelPlan("KYO-1", "Kyoto", 1, 22000),
    TravelPlan("KYO-2", "Kyoto", 2, 36000),
    TravelPlan("HKN-1", "Hakone", 1, 24000),
    TravelPlan("HKN-2", "Hakone", 2, 45000),
    TravelPlan("OKA-2", "Okinawa", 2, 58000),
    TravelPlan("OKA-3", "Okinawa", 3, 74000),
    TravelPlan("FUK-1", "Fukuoka", 1, 19000),
    TravelPlan("FUK-2", "Fukuoka", 2, 31000),
]
JAPANESE_NAMES = {name: name_ja for name, name_ja, *_ in DESTINATIONS}


def search_destinations(interest: str) -> dict[str, Any]:
    """Finds destinations in Japan that suit an interest.

    Args:
        interest: One of: night view, hot springs, temples, history, beaches, nature, food, seafood.
    """
    destinations = [
        {"name": name, "name_ja": name_ja, "known_for": known_for, "known_for_ja": known_for_ja}
        for name, name_ja, interests, known_for, known_for_ja in DESTINATIONS
        if interest.strip().lower() in interests.split(",")
    ]
    return {"destinations": destinations}


def find_plans(destination: str | None = None, budget_yen: int | None = None) -> dict[str, Any]:
    """Lists the plans that fit a budget, the longest stay first.

    Args:
        destination: The destination's English name. Leave it out to look everywhere.
        budget_yen: The most that one person can spend. Leave it out for no limit.
    """
    plans = sorted(PLANS, key=lambda plan: (-plan.nights, plan.price_yen))
    if destination:
        name = destination.strip().title()
        plans = [plan for plan in plans if name in (plan.destination, JAPANESE_NAMES[plan.destination])]
    if budget_yen is not None:
        plans = [plan for plan in plans if plan.price_yen <= budget_yen]
    return {"plans": [_plan_to_dict(plan) for plan in plans[:3]]}


def book_trip(plan_id: str, date: str, travellers: int) -> dict[str, Any]:
    """Books a plan. Call it only when the traveller has asked to book.

    Args:
        plan_id: The id of a plan, such as KYO-2.
        date: The day of departure, as YYYY-MM-DD.
        travellers: How many people are going.
    """
    plan = next((plan for plan in PLANS if plan.id == plan_id), None)
    if plan is None:
        return {"error": f"There is no plan {plan_id}."}
    if travellers < 1:
        return {"error": "A booking needs at least one traveller."}
    try:
        day = datetime.date.fromisoformat(date)
    except ValueError:
        return {"error": f"There is no such date as {date}."}
    booking = {"status": "confirmed", "booking_id": f"B{day:%m%d}-{plan_id}", "date": date, "travellers": travellers}
    return booking | _plan_to_dict(plan) | {"total_yen": plan.price_yen * travellers}


def _plan_to_dict(plan: TravelPlan) -> dict[str, Any]:
    return {
        "plan_id": plan.id,
        "destination": plan.destination,
        "destination_ja": JAPANESE_NAMES[plan.destination],
        "nights": plan.nights,
        "price_yen_per_person": plan.price_yen,
    }
