"""The shop's tools. They do as they are told: keeping to the policy is the agent's job."""

from misstep.tools.functions import tool_of
from misstep.worlds.shop.database import Shop


def find_customer(email: str, env: Shop) -> str:
    """List the orders of the customer with this email."""
    return env.find_customer(email)


def get_order(order_id: str, env: Shop) -> str:
    """Show an order's owner, status, address and items."""
    return env.get_order(order_id)


def cancel_order(order_id: str, env: Shop) -> str:
    """Cancel an order."""
    return env.cancel_order(order_id)


def change_address(order_id: str, address: str, env: Shop) -> str:
    """Change the address that an order goes to."""
    return env.change_address(order_id, address)


def refund_item(order_id: str, item: str, env: Shop) -> str:
    """Refund one item of an order, given the item's name."""
    return env.refund_item(order_id, item)


SUPPORT = tuple(
    tool_of(tool, needs="shop")
    for tool in (find_customer, get_order, cancel_order, change_address, refund_item)
)
