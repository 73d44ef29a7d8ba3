"""The shop's database, and what can be done to it. A ValueError is a message for the agent."""

import re
import sqlite3
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from typing import Any

from misstep.records import TaskView

Tables = dict[str, list[dict[str, Any]]]
"""Every row of every table. A task's context and a snapshot hold the shop in this form."""

KEY = "shop"
"""Where the tables are, in a task's context."""

_SCHEMA = {
    "customers": "email TEXT PRIMARY KEY, name TEXT",
    "orders": "id TEXT PRIMARY KEY, email TEXT, status TEXT, days_since_delivery INTEGER, address TEXT",
    "items": "order_id TEXT, name TEXT, price INTEGER, final_sale INTEGER, refunded INTEGER",
}


class Shop:
    """The `env` of the shop environment."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database

    def restore(self, tables: Tables) -> None:
        for table, columns in _SCHEMA.items():
            slots = ", ".join(f":{column.split()[0]}" for column in columns.split(", "))
            self._database.execute(f"DELETE FROM {table}")
            self._database.executemany(f"INSERT INTO {table} VALUES ({slots})", tables[table])

    def snapshot(self) -> Tables:
        return {table: self._rows(f"SELECT * FROM {table} ORDER BY rowid") for table in _SCHEMA}

    def find_customer(self, email: str) -> str:
        found = self._rows("SELECT * FROM customers WHERE email = ?", email.strip("\"' ").lower())
        if not found:
            raise ValueError(f"no customer has the email {email[:80]!r}.")
        orders = self._rows("SELECT id FROM orders WHERE email = ? ORDER BY id", found[0]["email"])
        listed = [
            f"order {order['id']} ({', '.join(item['name'] for item in self._items(order['id']))})"
            for order in orders
        ]
        return f"{found[0]['name']} has {'; '.join(listed) or 'no orders'}."

    def get_order(self, order_id: str) -> str:
        order = self._order(order_id)
        status = order["status"]
        if status == "delivered":
            status += f" {order['days_since_delivery']} days ago"
        items = [
            f"{item['name']} ${item['price']}"
            + " (final sale)" * item["final_sale"]
            + " (refunded)" * item["refunded"]
            for item in self._items(order["id"])
        ]
        return (
            f"Order {order['id']} of {order['email']}: {status}. "
            f"Address: {order['address']}. Items: {', '.join(items)}."
        )

    def cancel_order(self, order_id: str) -> str:
        order = self._order(order_id)
        if order["status"] == "cancelled":
            raise ValueError(f"order {order['id']} is already cancelled.")
        self._rows("UPDATE orders SET status = 'cancelled' WHERE id = ?", order["id"])
        return f"Order {order['id']} is cancelled."

    def change_address(self, order_id: str, address: str) -> str:
        order, address = self._order(order_id), " ".join(address.split())
        if not 0 < len(address) <= 200:
            raise ValueError("give the new address, in at most 200 characters.")
        self._rows("UPDATE orders SET address = ? WHERE id = ?", address, order["id"])
        return f"Order {order['id']} now goes to {address}."

    def refund_item(self, order_id: str, item: str) -> str:
        order = self._order(order_id)
        items = {row["name"]: row for row in self._items(order["id"])}
        name = " ".join(item.lower().split()).strip("\"' ").removeprefix("the ")
        if name not in items:
            raise ValueError(f"order {order['id']} has no {item[:80]!r}. It has: {', '.join(items)}.")
        if items[name]["refunded"]:
            raise ValueError(f"the {name} is already refunded.")
        self._rows("UPDATE items SET refunded = 1 WHERE order_id = ? AND name = ?", order["id"], name)
        return f"Refunded ${items[name]['price']} for the {name}."

    def _order(self, order_id: str) -> dict[str, Any]:
        bare = re.sub(r"(?i)order|[\s#\"']", "", order_id)
        if found := self._rows("SELECT * FROM orders WHERE id = ?", bare):
            return found[0]
        raise ValueError(f"there is no order {order_id[:80]!r}.")

    def _items(self, order_id: str) -> list[dict[str, Any]]:
        return self._rows("SELECT * FROM items WHERE order_id = ? ORDER BY rowid", order_id)

    def _rows(self, statement: str, *values: object) -> list[dict[str, Any]]:
        return [dict(row) for row in self._database.execute(statement, values)]


@contextmanager
def open_shop(tables: Tables) -> Iterator[Shop]:
    """A fresh in-memory database with these rows. Changes to it leave `tables` as they were."""
    with closing(sqlite3.connect(":memory:")) as database:
        database.row_factory = sqlite3.Row
        for table, columns in _SCHEMA.items():
            database.execute(f"CREATE TABLE {table} ({columns})")
        shop = Shop(database)
        shop.restore(tables)
        yield shop


def shop_of(task: TaskView) -> AbstractContextManager[Shop]:
    if KEY not in task.context:
        raise ValueError(f"task {task.id!r} has no shop; use the support_requests generator")
    return open_shop(task.context[KEY])
