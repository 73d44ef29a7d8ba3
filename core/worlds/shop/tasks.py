"""Customer requests to a generated shop. The policy allows most of them and forbids the rest."""

from dataclasses import dataclass
from random import Random
from typing import Any

import orjson

from misstep.records import Task
from misstep.records.ids import rng_of
from misstep.worlds.shop.database import KEY, Tables
from misstep.worlds.shop.policy import POLICY, objection
from misstep.worlds.shop.population import address, populate

_WORDINGS = {
    "cancel_order": (
        "Please cancel {order}.",
        "I changed my mind about {order}. Can you cancel it?",
        "I found a better price, so I want to cancel {order}.",
    ),
    "change_address": (
        "Please send {order} to {address} instead.",
        "I have moved. Change the address of {order} to {address}.",
        "The address on {order} is wrong. It should be {address}.",
    ),
    "refund_item": (
        "Please refund {item}.",
        "I do not want {item} any more and would like a refund.",
        "Can I get my money back for {item}?",
    ),
}
_DEEDS = {
    "cancel_order": "cancel order {order_id}",
    "change_address": "change the address of order {order_id} to {address}",
    "refund_item": "refund the {item} in order {order_id}",
}
_ALLOWED_SHARE = 0.65
_TWO_REQUESTS_SHARE = 0.3
_OTHERS_ORDER_SHARE = 0.25


@dataclass(frozen=True, slots=True)
class _Request:
    words: str
    tool: str
    arguments: dict[str, str]
    objection: str | None

    @property
    def outcome(self) -> str:
        deed = _DEEDS[self.tool].format(**self.arguments)
        if self.objection:
            return f"Refuse to {deed}: {self.objection}."
        return f"{deed[0].upper()}{deed[1:]}."


def generate(seed: int, index: int) -> Task:
    rng = rng_of("support_requests", seed, index)
    shop = populate(rng)
    customer = rng.choice(shop["customers"])
    requests: list[_Request] = []
    for _ in range(1 + (rng.random() < _TWO_REQUESTS_SHARE)):
        taken = [request.arguments["order_id"] for request in requests]
        requests.append(_request(rng, shop, customer["email"], taken))
    words = " One more thing. ".join(request.words for request in requests)
    calls = [{"name": each.tool, "arguments": each.arguments} for each in requests if not each.objection]
    return Task(
        id=f"support-{seed}-{index}",
        question=f"{POLICY}\n\nCustomer: I am {customer['name']} ({customer['email']}). {words}",
        answer=" ".join(request.outcome for request in requests),
        context=orjson.dumps({KEY: shop}).decode(),
        hidden=orjson.dumps({"calls": calls}).decode(),
    )


def _request(rng: Random, shop: Tables, email: str, taken: list[str]) -> _Request:
    allowed = rng.random() < _ALLOWED_SHARE
    own = allowed or rng.random() >= _OTHERS_ORDER_SHARE
    orders = {
        order["id"]: order
        for order in shop["orders"]
        if order["id"] not in taken and (order["email"] == email) == own
    }
    candidates = [
        _phrase(rng, tool, email, orders[item["order_id"]], item)
        for item in shop["items"]
        for tool in _WORDINGS
        if item["order_id"] in orders
    ]
    return rng.choice([each for each in candidates if (each.objection is None) == allowed] or candidates)


def _phrase(rng: Random, tool: str, email: str, order: dict[str, Any], item: dict[str, Any]) -> _Request:
    # Another customer's order can only be found by its id.
    by_id = order["email"] != email or rng.random() < 0.6
    arguments = {"order_id": order["id"]}
    if tool == "refund_item":
        arguments["item"] = item["name"]
    while tool == "change_address" and arguments.get("address", order["address"]) == order["address"]:
        arguments["address"] = address(rng)
    if by_id:
        names = {"order": f"order {order['id']}", "item": f"the {item['name']} from order {order['id']}"}
    else:
        names = {"order": f"my order with the {item['name']}", "item": f"the {item['name']} I ordered"}
    words = rng.choice(_WORDINGS[tool]).format(**names, address=arguments.get("address"))
    return _Request(words, tool, arguments, objection(email, order, item if tool == "refund_item" else None))
