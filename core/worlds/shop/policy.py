"""The shop's policy, in words for the agents and in code for the task generator."""

from typing import Any

REFUND_DAYS = 30

POLICY = f"""\
You work in a shop's customer service. Look the order up, then do what the policy allows and refuse the rest.
Policy:
1. Act only on orders that belong to the customer's email.
2. Cancel an order or change its address only while it is pending.
3. Refund an item only if it was delivered at most {REFUND_DAYS} days ago and is not final sale.
4. Change nothing that the customer did not ask for."""


def objection(email: str, order: dict[str, Any], refund_of: dict[str, Any] | None) -> str | None:
    """Why the policy forbids refunding that item or, with no item, changing the order."""
    if order["email"] != email:
        return "the order belongs to another customer"
    if order["status"] != ("delivered" if refund_of else "pending"):
        return f"the order is {order['status']}"
    if refund_of and order["days_since_delivery"] > REFUND_DAYS:
        return f"it was delivered {order['days_since_delivery']} days ago"
    if refund_of and refund_of["final_sale"]:
        return "it is final sale"
    return None
