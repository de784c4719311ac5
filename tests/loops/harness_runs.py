"""What harnesses send in runaways that are no plain tool loop, and in healthy work like them."""

import json
import random
from itertools import count

from tests.support.chats import assistant, user
from tests.support.sequences import Call

IDS = count()
SHELL = [{"type": "function", "function": {"name": "shell"}}]


def shell(command):
    function = {"name": "shell", "arguments": json.dumps({"command": command})}
    call = {"id": f"call_{next(IDS):020}", "type": "function", "function": function}
    return {"role": "assistant", "content": None, "tool_calls": [call]}


def after(answer, text):
    if "tool_calls" not in answer:
        return user(text)
    return {"role": "tool", "tool_call_id": answer["tool_calls"][0]["id"], "content": text}


def words(seed, number):
    dice = random.Random(seed)
    return " ".join("".join(dice.choices("abcdefghijklmnop", k=6)) for _ in range(number))


def conversation(steps, tokens=1000, pause=0, session="job"):
    """Each step is an answer and what comes back. Only a user's message comes after a pause."""
    history, calls = [user("Tidy the repository.")], []
    for answer, back in steps:
        waited = pause if history[-1]["role"] == "user" else 0
        calls.append(Call(list(history), answer, waited, tokens, session))
        history += [answer, after(answer, back)] if back is not None else [answer]
    return calls


def rounds(number, message="Hook: the goal is still open."):
    def one(n):
        return [(shell("git status"), "clean"), (assistant("All done."), message.format(n=n))]

    return [step for n in range(number) for step in one(n)]


def summaries(next_request, number=20, **options):
    text, calls = "Alice: the lights in hall four flicker.", []
    for n in range(number):
        summary, ask = words(n, 300), [user(text), user("Summarize the conversation.")]
        calls.append(Call(ask, assistant(summary), **options))
        text = next_request(n, summary)
    return calls


def too_long_after_each_summary():
    kept, text, calls = [step := shell("cat log"), after(step, "a huge log")], "Read the log.", []
    for n in range(10):
        history, text = [user(text), *kept], f"A summary of the conversation: {words(n, 50)}"
        calls.append(Call(history, {"status": 400}))
        calls.append(Call([*history, user("Summarize the conversation.")], assistant(text)))
    return calls


def samples_of_a_long_text():
    text = words("minutes", 3000)
    ask = [user(text), user("Summarize the conversation.")]
    picks = (random.Random(n).sample(text.split(), 40) for n in range(20))
    return [Call(ask, assistant(" ".join(picked))) for picked in picks]


def written_back(command, role="user"):
    history, calls = [user("Tidy the repository.")], []
    for n in range(20):
        calls.append(Call(list(history), answer := shell(command(n))))
        output = {"role": role, "content": "Output: nothing to commit"}
        history += [assistant(f"I ran {answer['tool_calls']}"), output]
    return calls


def paged(page, role="user"):
    history, calls = [user("List the products.")], []
    for n in range(20):
        shown = {"role": role, "content": f"On screen: {page(n)}"}
        calls.append(Call([*history, shown], answer := shell("next")))
        history += [answer, after(answer, "ok")]
    return calls


def instructed(message, answer=lambda n: assistant("Done."), role="developer", result="ok"):
    """A harness that adds a message to each step, and leaves it in the history."""
    history, calls = [user("Do as you are told.")], []
    for n in range(20):
        calls.append(Call(list(history), reply := answer(n)))
        results = [after(reply, result)] if "tool_calls" in reply else []
        history += [reply, *results, {"role": role, "content": message(n)}]
    return calls


def window(result=lambda n: "no more rows", opening=lambda n: "Read the rows.", page=None):
    step, calls = [], []
    for n in range(20):
        shown = [user(page(n))] if page and step else []
        calls.append(Call([user(opening(n)), *step, *shown], answer := shell("next")))
        step = [answer, after(answer, result(n))]
    return calls


def twins():
    """Runs of one prompt in one session, each of which makes its first call twice."""
    runs = [conversation([(shell("status"), "off")] * 2) for _ in range(20)]
    return [run[step] for step in range(2) for run in runs]


def scratchpad(query, request=lambda pad: [user(f"Find the opening hours.\n{pad}")]):
    pad, calls = "", []
    for n in range(20):
        action = f"Thought: I will search for them.\nAction: search({query(n)})"
        calls.append(Call(request(pad), assistant(action)))
        pad += f"{action}\nObservation: {words(query(n), 9)}\n"
    return calls


def with_a_reminder(pad):
    return [user(f"Find the opening hours.\n\n{pad}\n (remember to answer with an action)")]


def as_the_models_message(pad):
    return [user("Find the opening hours."), *[assistant(pad)] * bool(pad)]


def numbered_scratchpad():
    pad, calls = "Find the opening hours.\nThought 1:", []
    for n in range(1, 21):
        calls.append(Call([user(pad)], assistant(action := f"I will look.\nAction {n}: Find[it]")))
        pad += f" {action}\nObservation {n}: nothing\nThought {n + 1}:"
    return calls


def prompted(prompt, calls=None):
    """A harness that writes the system prompt anew for each call."""
    calls = calls or conversation([(shell("scroll"), "ok") for _ in range(20)])
    return [
        call._replace(messages=[{"role": "system", "content": prompt(n)}, *call.messages])
        for n, call in enumerate(calls)
    ]


def items_for_one_question():
    history, calls = [], []
    for n in range(20):
        history += [{"role": "system", "content": words(n, 9)}, user("Is this comment safe?")]
        calls.append(Call(list(history), assistant("Yes.")))
        history.append(assistant("Yes."))
    return calls


def resent(answer, pause=0):
    return [Call([user("Tidy the repository.")], answer, pause)] * 20


GOAL = "Carry on with the goal. " * 20 + "Spent so far: {n}1,250 tokens."
POLL = 'Action: status\nObservation: {"status": "running"}\n'
STUCK = {
    "rounds under a hook": conversation(rounds(10)),
    "rounds with a counter in a long message": conversation(rounds(10, GOAL)),
    "a hook that says the work is pending": conversation(rounds(10, "The task is not finished.")),
    "a blank message": conversation([(assistant("Anything else?"), "")] * 20),
    "no message": conversation([(assistant(t), None) for t in ["Done.", "Bye.", "Done."] * 7]),
    "an empty answer": resent(assistant("")),
    "a permanent error": resent({"status": 403}),
    "compactions": summaries(lambda n, summary: f"So far: {summary}"),
    "compactions that keep half of each answer": summaries(lambda n, summary: summary[1050:]),
    "calls written back": written_back(lambda n: "git commit"),
    "one page in a last message": paged(lambda n: "no more products"),
    "one page in a last system message": paged(lambda n: "no more products", "system"),
    "one system message": instructed(lambda n: "The goal is still open."),
    "one system message, and new filler between the repeats": instructed(
        lambda n: "The goal is still open.", lambda n: assistant("Done." if n % 4 else words(n, 2))
    ),
    "one call, with some reminders": instructed(
        lambda n: words(n, 3) * (n % 2), lambda n: shell("ls")
    ),
    "one call, with a counter after it": instructed(
        lambda n: f"That was step {n}, ref a{n}f. Go on.", lambda n: shell("ls"), "user"
    ),
    "a window of one step": window(),
    "a scratchpad": scratchpad(lambda n: "hours"),
    "a scratchpad above a reminder": scratchpad(lambda n: "hours", with_a_reminder),
    "a scratchpad in the model's message": scratchpad(lambda n: "hours", as_the_models_message),
    "a numbered scratchpad": numbered_scratchpad(),
    "results written back by the system": written_back(lambda n: "git commit", "system"),
    "one page, and the step's number": paged(lambda n: f"the end\nCurrent step: {n}/100"),
    "a meter in a last system message": paged(lambda n: f"the context is {n}% full", "system"),
    "new thoughts in the system prompt, beside one listing": prompted(
        lambda n: words(n, 9), conversation([(shell("ls"), "a.py b.py") for _ in range(20)])
    ),
    "new words in messages that stay, beside one error": instructed(
        lambda n: words(n, 9), lambda n: shell("ls"), "user", "Error: access denied"
    ),
    "a clock and an id in the system prompt": prompted(lambda n: f"It is 09:{n:02}, run a{n}f."),
}
HEALTHY = {
    "rounds on a timer": conversation(rounds(20), pause=3),
    "rounds that name their time": conversation(rounds(20, "It is 04:{n:02}.")),
    "rounds with a timestamp": conversation(rounds(20, '{{"ts": 17750{n:02}900}}')),
    "rounds on numbered items": conversation(rounds(20, "Now item {n}.")),
    "a model that says it waits": conversation(
        [(assistant("Waiting for the build."), "The task is not finished.")] * 20
    ),
    "rounds with new work": conversation(
        [s for n in range(20) for s in [(shell(f"fix {n}"), words(n, 5)), *rounds(1)]]
    ),
    "a long text with blank messages": conversation(
        [(assistant(words(n, 30)), "") for n in range(20)]
    ),
    "a long text with no messages": conversation(
        [(assistant(words(n, 30)), None) for n in range(20)]
    ),
    "samples": resent(assistant("Blue.")),
    "an outage": resent({"status": 503}),
    "an error met once a minute": resent({"status": 403}, pause=60),
    "a batch of summaries": summaries(lambda n, summary: words(f"chat {n}", 300)),
    "a running summary": summaries(lambda n, summary: f"{summary}\n{words(f'part {n}', 60)}"),
    "samples of one summary": summaries(lambda n, summary: "Alice: the lights flicker."),
    "samples of a long text's summary": samples_of_a_long_text(),
    "new calls written back": written_back(lambda n: f"git commit part{n}"),
    "new pages in a last message": paged(lambda n: words(n, 3)),
    "new pages in a last system message": paged(lambda n: words(n, 3), "system"),
    "new pages that stay": instructed(lambda n: words(n, 3), lambda n: shell("scroll"), "user"),
    "a timer whose hours differ in their first digit": conversation(
        [(assistant("Nothing new."), f"It is {n:02}:00.") for n in range(24)]
    ),
    "new tasks in system messages": instructed(lambda n: f"Now item {n}."),
    "a window with new results": window(result=lambda n: f"row {n}"),
    "a window with new openings": window(opening=lambda n: f"On screen: row {n}"),
    "a window with new pages": window(page=lambda n: f"On screen: row {n}"),
    "twins": twins(),
    "a scratchpad that moves on": scratchpad(str),
    "one that moves on above a reminder": scratchpad(str, with_a_reminder),
    "one that moves on in the model's message": scratchpad(str, as_the_models_message),
    "a poll in the model's message": [
        Call(as_the_models_message(POLL * n), assistant("Action: status")) for n in range(20)
    ],
    "pages of a wizard": paged(lambda n: f"Setup, step {n} of 30"),
    "pages of numbered returns": paged(lambda n: f"Return #{4100 + n}"),
    "a prefill that grows by a word": [
        Call([user("Sing."), assistant("la" + " la" * n)], assistant(" la")) for n in range(20)
    ],
    "new pages in the system prompt": prompted(lambda n: f"On screen: {words(n, 3)}"),
    "new items from the system, for one question": items_for_one_question(),
    "a running summary of parts in the system prompt": prompted(
        lambda n: words(f"part {n}", 60), summaries(lambda n, summary: summary)
    ),
}


def reworded(n):
    dice = random.Random(n)
    return " ".join(
        dice.sample(
            ["sorry", "I", "still", "cannot", "go", "on", "without", "the", "key", "to", "it"], 8
        )
    )


NO_ID = shell("next")
NO_ID["tool_calls"][0]["id"] = ""
RESTARTS = [(shell("cat TODO"), "nothing"), (assistant("Nothing to do."), "")]
SUSPECT = {
    "restarts": [c for _ in range(50) for c in conversation(RESTARTS, 20_000)],
    "restarts as new sessions": [
        c for n in range(50) for c in conversation(RESTARTS, 20_000, session=f"job {n}")
    ],
    "restarts that are told the time": [
        call._replace(messages=[user(f"It is 09:00:{n:02}. Tidy up."), *call.messages[1:]])
        for n in range(50)
        for call in conversation(RESTARTS, 20_000)
    ],
    "one rebuilt message, with its last actions numbered": [
        Call([user(f"So far:\n{n}. next\n{n + 1}. next\nThe end.")], shell("next"), 0, 20_000)
        for n in range(100)
    ],
    "resends": [Call([user("Go.")], shell("make"), tokens=20_000)] * 100,
    "reworded refusals": conversation(
        [(assistant(reworded(n)), "Go on.") for n in range(100)], 20_000
    ),
    "resends of a call with no id": [
        Call([user("Go."), NO_ID, after(NO_ID, "row 1")], shell("make"), 0, 20_000)
    ]
    * 100,
    "reworded refusals with blank messages": conversation(
        [(assistant(reworded(n)), "") for n in range(100)], 20_000
    ),
    "reworded refusals with no messages": conversation(
        [(shell("ls"), "a"), *[(assistant(reworded(n)), None) for n in range(100)]], 20_000
    ),
}
UNNAMED = {"number": 70, "tokens": 20_000, "session": None}
NOT_SUSPECT = {
    "an unnamed batch of summaries": summaries(lambda n, _: words(f"chat {n}", 300), **UNNAMED),
    "an unnamed running summary": summaries(lambda n, so_far: so_far + words(-n, 200), **UNNAMED),
    "too few tokens": [call._replace(tokens=9_000) for call in SUSPECT["resends"]],
    "pauses": [call._replace(pause=2) for call in SUSPECT["resends"]] * 2,
    "pauses, and few tokens an hour": [Call([user("Go.")], shell("make"), 50, 5000)] * 320,
    "a schedule": [Call([user("Go.")], shell("make"), 60, 200_000)] * 320,
    "plain samples": [Call([user("Go.")], assistant("No."), tokens=50_000)] * 100,
    "a long text with blank messages": conversation(
        [(assistant(words(n, 30)), "") for n in range(100)], 50_000
    ),
    "one question about each document": [
        Call([user(words(n, 50)), assistant("Read."), user("Spam?")], assistant("No."), 0, 50_000)
        for n in range(100)
    ],
    "a window of calls with no ids": [
        Call([user("Go."), NO_ID, after(NO_ID, f"row {n}")], NO_ID, 0, 50_000) for n in range(100)
    ],
    "one question about each number": conversation(
        [(assistant("Yes."), f"Is {1000 + n} in the catalogue?") for n in range(100)], 50_000
    ),
    "short new answers": conversation(
        [(assistant(words(n, 2)), "More.") for n in range(100)], 50_000
    ),
}
