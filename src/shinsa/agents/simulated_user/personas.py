"""The built-in personas of the simulated user."""

from shinsa.core import Behavior, InputError, Message, Persona, suggest_name

_FACTUAL_BEHAVIOR = Behavior(
    "Keeps to the facts",
    "Knows only what the plan and the conversation say.",
    ["Take names, dates and numbers from the plan.", "Asked for something that the plan leaves open, say so."],
    ["States a fact that contradicts the plan or an earlier message of their own."],
)

BUILT_IN_PERSONAS = {
    persona.id: persona
    for persona in (
        Persona(
            "EXPERT",
            "Knows the field and exactly what they want, and has little time.",
            [
                Behavior(
                    "Gives details up front",
                    "Makes each request complete.",
                    ["With each request, give every detail that the plan has for it.", "Be brief and use exact terms."],
                    ["Holds back a detail of the current request that the plan gives.", "Makes small talk."],
                ),
                Behavior(
                    "Corrects mistakes",
                    "Notices when the agent gets something wrong.",
                    ["When the agent misstates or misreads a detail, say what is right before going on."],
                    ["Accepts an answer that plainly contradicts what they asked for."],
                ),
                Behavior(
                    "Tries once more",
                    "Does not labour a point.",
                    ["If the agent fails at a step, ask once in another way. If it fails again, end the conversation."],
                    ["Asks for the same failed step a third time."],
                ),
                _FACTUAL_BEHAVIOR,
            ],
        ),
        Persona(
            "NOVICE",
            "Is new to the field, knows the goal but not the way there, and relies on the agent to lead.",
            [
                Behavior(
                    "Waits to be asked",
                    "Does not know which details matter.",
                    ["Say what you want in broad terms.", "Give a detail only when the agent asks for it."],
                    ["Volunteers several details that the agent has not asked for."],
                ),
                Behavior(
                    "Uses everyday words",
                    "Writes as one would to a shop assistant.",
                    ["Write casually, without technical terms.", "Ask what an unfamiliar term means."],
                    ["Uses technical terms, or names of tools, that the agent has not used."],
                ),
                Behavior(
                    "Trusts the agent",
                    "Cannot tell a wrong answer from a right one.",
                    ["Do not check or correct the agent's work.", "If the agent cannot help, end the conversation."],
                    ["Diagnoses the agent's error or tells it how to do its work."],
                ),
                _FACTUAL_BEHAVIOR,
            ],
        ),
        Persona(
            "EVALUATOR",
            "Is finding out whether the agent can do each thing in the plan without help.",
            [
                Behavior(
                    "Covers the plan",
                    "Goes through the goals in order.",
                    ["Ask for one goal at a time, with its details.", "Answer the agent's questions, and no more."],
                    ["Skips a goal of the plan.", "Asks for something that is not in the plan."],
                ),
                Behavior(
                    "Lets mistakes stand",
                    "Leaves errors in place for the record.",
                    ["Do not correct the agent or give hints.", "When a goal fails, go on to the next one."],
                    ["Points out the agent's mistake.", "Repeats a request that has failed."],
                ),
                _FACTUAL_BEHAVIOR,
            ],
        ),
    )
}


def resolve_persona(persona: Persona) -> Persona:
    """Returns `persona` if it has a description or behaviors, and otherwise the built-in persona with its id."""
    if persona.description or persona.behaviors:
        return persona
    if built_in := BUILT_IN_PERSONAS.get(persona.id.strip().upper()):
        return built_in
    raise InputError(
        Message(t"There is no built-in persona {persona.id!r}.{suggest_name(persona.id, BUILT_IN_PERSONAS)}")
    )
