import pytest
import stripe

from mock_provider import reply, reset

PRESET = "stripe"

CUSTOMER = reply(200, {"id": "cus_1", "object": "customer", "name": "Ada"})
BROKEN = reply(503, {"error": {"type": "api_error", "message": "An unknown error occurred"}})
LOCKED = reply(
    429,
    {"error": {"type": "invalid_request_error", "code": "lock_timeout", "message": "This object is locked."}},
    {"Stripe-Should-Retry": "true"},
)


@pytest.fixture(params=["python", "node"])
def create_customer(request, retryd, node, monkeypatch):
    """The same operation in either SDK, with its result in the form that client.mjs prints."""
    if request.param == "node":
        return lambda: node("createCustomer", retryd.own_port)

    # Unlike StripeClient, the module's functions retry by default.
    assert stripe.max_network_retries >= retryd.max_attempts
    monkeypatch.setattr(stripe, "api_base", retryd.prefix_url)

    def create():
        try:
            return {"value": stripe.Customer.create(api_key="sk_test_mock", name="Ada").id}
        except stripe.StripeError as error:
            return {"error": {"status": error.http_status, "message": error.user_message}}

    return create


@pytest.mark.parametrize("failure", [BROKEN, LOCKED, reset], ids=["503", "429", "reset"])
def test_a_write_is_repeated_under_its_key(provider, create_customer, failure):
    provider.answers(failure, CUSTOMER)

    assert create_customer() == {"value": "cus_1"}

    first, second = provider.calls
    assert (second.method, second.target, second.body) == ("POST", "/v1/customers", b"name=Ada")
    assert second.headers["Authorization"] == "Bearer sk_test_mock"
    assert first.headers["Idempotency-Key"] == second.headers["Idempotency-Key"] is not None


def test_stripe_client_takes_a_prefix(provider, retryd):
    provider.answers(BROKEN, CUSTOMER)
    client = stripe.StripeClient("sk_test_mock", base_addresses={"api": retryd.prefix_url})

    assert client.v1.customers.create({"name": "Ada"}).id == "cus_1"

    assert provider.targets() == ["/v1/customers"] * 2


def test_lasting_5xx_gets_max_attempts_calls(provider, retryd, create_customer):
    provider.answers(BROKEN)

    assert create_customer() == {"error": {"status": 503, "message": "An unknown error occurred"}}

    assert len(provider.calls) == retryd.max_attempts


def test_resets_are_not_multiplied_and_the_sdk_reads_the_error(provider, retryd, create_customer):
    provider.answers(reset)

    error = create_customer()["error"]

    assert error["status"] == 502
    assert "The upstream gave no reply." in error["message"]
    assert "{" not in error["message"], "the SDK quoted a body that it could not read"
    assert len(provider.calls) == retryd.max_attempts


def test_a_declined_card_gets_one_call(provider, create_customer):
    declined = {"type": "card_error", "code": "card_declined", "message": "Your card was declined."}
    provider.answers(reply(402, {"error": declined}, {"Stripe-Should-Retry": "false"}))

    assert create_customer() == {"error": {"status": 402, "message": "Your card was declined."}}

    assert len(provider.calls) == 1


def test_the_node_sdk_throws_when_no_upstream_matches(retryd, node):
    error = node("createCustomer", retryd.origin.rpartition(":")[2])["error"]

    assert error["status"] == 404
    assert "No upstream matches" in error["message"]
