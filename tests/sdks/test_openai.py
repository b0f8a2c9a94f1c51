import json
import runpy
import threading
from pathlib import Path

import openai
import pytest

from mock_provider import events, reply, reset
from streams import FORMS, stream

PRESET = "openai"
REQUEST = {"model": "gpt-4o", "messages": [{"role": "user", "content": "Hi"}]}


def error(status, kind, code, message, headers=None):
    return reply(status, {"error": {"message": message, "type": kind, "param": None, "code": code}}, headers)


def completion(kind, **choice):
    return {"id": "chatcmpl-1", "object": kind, "created": 1, "model": "gpt-4o", "choices": [{"index": 0, **choice}]}


def chunk(text):
    return "data: " + json.dumps(completion("chat.completion.chunk", delta={"content": text}, finish_reason=None))


ANSWER = reply(200, completion("chat.completion", message={"role": "assistant", "content": "Hi"}, finish_reason="stop"))
BROKEN = error(500, "server_error", None, "The server had an error while processing your request.")
THROTTLED = error(429, "requests", "rate_limit_exceeded", "Rate limit reached.", {"retry-after-ms": "20"})


@pytest.fixture
def completions(retryd):
    with openai.OpenAI(api_key="sk-mock", base_url=f"{retryd.prefix_url}/v1") as client:
        assert client.max_retries >= retryd.max_attempts
        yield client.chat.completions


@pytest.mark.parametrize("failure", [BROKEN, THROTTLED], ids=["500", "429"])
def test_retryd_hides_a_failure(provider, completions, failure):
    provider.answers(failure, ANSWER)

    response = completions.with_raw_response.create(**REQUEST)

    assert response.parse().choices[0].message.content == "Hi"
    assert (response.headers["retryd-attempts"], response.retries_taken) == ("2", 0)
    assert provider.targets() == ["/v1/chat/completions"] * 2
    assert provider.calls[1].headers["Authorization"] == "Bearer sk-mock"
    assert json.loads(provider.calls[1].body) == REQUEST


def test_a_stream_is_retried_before_it_starts_and_is_not_buffered(provider, completions):
    first_seen = threading.Event()
    provider.answers(BROKEN, events(chunk("Hel"), first_seen, chunk("lo"), "data: [DONE]"))

    texts = []
    for part in completions.create(**REQUEST, stream=True):
        texts.append(part.choices[0].delta.content)
        first_seen.set()

    assert texts == ["Hel", "lo"]
    assert [call.headers["x-stainless-retry-count"] for call in provider.calls] == ["0", "0"]


def test_lasting_5xx_gets_max_attempts_calls(provider, retryd, completions):
    provider.answers(BROKEN)

    with pytest.raises(openai.InternalServerError, match="The server had an error"):
        completions.create(**REQUEST)

    assert len(provider.calls) == retryd.max_attempts


def test_resets_are_not_multiplied_and_the_sdk_reads_the_error(provider, retryd, completions):
    provider.answers(reset)

    with pytest.raises(openai.InternalServerError) as raised:
        completions.create(**REQUEST)

    assert "The upstream gave no reply." in raised.value.body["message"]
    assert raised.value.code.startswith("retryd_")
    assert len(provider.calls) == retryd.max_attempts


def test_a_spent_quota_gets_one_call(provider, completions):
    provider.answers(error(429, "insufficient_quota", "credit_balance_exhausted", "You have no credits left."))

    with pytest.raises(openai.RateLimitError, match="no credits left"):
        completions.create(**REQUEST)

    assert len(provider.calls) == 1


@pytest.mark.parametrize("form", FORMS)
def test_an_error_as_a_completions_first_event_is_hidden(provider, completions, form):
    first_seen = threading.Event()
    failure = 'data: {"error": {"type": "server_error", "code": null, "message": "The server had an error"}}'
    answer = stream(form, chunk("Hé"), first_seen, chunk("llo"), "data: [DONE]")
    provider.answers(stream(form, ": keep-alive", failure), answer)

    parts = []
    for part in completions.create(**REQUEST, stream=True):
        parts.append(part.choices[0].delta.content)
        first_seen.set()

    assert (parts, len(provider.calls)) == (["Hé", "llo"], 2)


@pytest.mark.parametrize(
    ("name", "fields"),
    [
        ("error", {"code": "server_error", "message": "Try again"}),
        (
            "response.failed",
            {"response": {"id": "1", "error": {"code": "rate_limit_exceeded", "message": "Slow down"}}},
        ),
    ],
)
def test_a_response_that_fails_after_its_preamble_is_hidden(provider, retryd, name, fields):
    def event(name, **fields):
        return f"event: {name}\ndata: {json.dumps({'type': name, **fields})}"

    preamble = [
        event(name, response={"id": "1", "error": None}) for name in ["response.created", "response.in_progress"]
    ]
    answer = stream("crlf", *preamble, event("response.output_text.delta", delta="Hi"))
    provider.answers(stream("bytewise", *preamble, event(name, **fields)), answer)

    with openai.OpenAI(api_key="sk-mock", base_url=f"{retryd.prefix_url}/v1") as client:
        received = [part.type for part in client.responses.create(model="gpt-mock", input="Hi", stream=True)]

    assert received == ["response.created", "response.in_progress", "response.output_text.delta"]
    assert len(provider.calls) == 2


@pytest.mark.parametrize(
    ("arguments", "calls"),
    [
        (dict.fromkeys(["conversation", "prompt", "background", "previous_response_id", "store", "tools"]), 2),
        ({"background": False, "tools": [{"type": "web_search"}], "previous_response_id": "resp_0"}, 2),
        ({"tools": [{"type": "web_search_2025_08_26"}]}, 2),
        ({"conversation": "conv_1"}, 1),
        ({"prompt": {"id": "pmpt_1"}}, 1),
        ({"background": True}, 1),
        ({"tools": [{"type": "mcp", "server_label": "shop"}]}, 1),
    ],
)
def test_an_argument_that_is_none_is_absent(provider, retryd, arguments, calls):
    provider.answers(BROKEN)

    client = openai.OpenAI(api_key="sk-mock", base_url=f"{retryd.prefix_url}/v1")
    with client, pytest.raises(openai.InternalServerError):
        client.responses.create(model="gpt-4o", input="Hi", **arguments)

    assert len(provider.calls) == calls
    assert arguments.items() <= json.loads(provider.calls[0].body).items()


def test_the_recipe_for_a_batch_gives_it_the_lower_priority(provider, retryd, monkeypatch, tmp_path):
    recipes = (Path(__file__).parents[2] / "docs/recipes.md").read_text()
    code = recipes.partition("## Run a batch")[2].partition("```python\n")[2].partition("```")[0]
    monkeypatch.setenv("OPENAI_API_KEY", "sk-mock")
    (tmp_path / "recipe.py").write_text(code.replace("http://127.0.0.1:7380/llm", retryd.prefix_url))
    clients = runpy.run_path(tmp_path / "recipe.py", {"OpenAI": openai.OpenAI})
    provider.answers(ANSWER)

    responses = [clients[name].chat.completions.with_raw_response.create(**REQUEST) for name in ["chat", "batch"]]

    assert [response.headers["retryd-outcome"] for response in responses] == ["success"] * 2
    assert [response.http_request.headers.get("retryd-priority") for response in responses] == [None, "background"]
    assert provider.targets() == ["/v1/chat/completions"] * 2
