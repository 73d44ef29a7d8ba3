"""Fills a shop with made-up customers and orders."""

from random import Random

from misstep.worlds.shop.database import Tables
from misstep.worlds.shop.policy import REFUND_DAYS

_FIRST = ("Ada", "Bilal", "Chen", "Dara", "Elif", "Femi", "Greta", "Hugo", "Ines", "Jonas", "Kofi", "Lena")
_LAST = ("Abara", "Berg", "Costa", "Dunn", "Endo", "Farah", "Gill", "Haas", "Ito", "Joshi", "Kerr", "Lund")
_STREETS = (
    "Alder Road",
    "Birch Lane",
    "Canal Street",
    "Dock Road",
    "Elm Avenue",
    "Ferry Lane",
    "Mill Street",
)
_TOWNS = ("Ashby", "Brookfield", "Corwen", "Dunmore", "Eastvale", "Fairholm", "Glenby", "Harlow")
_GOODS = (
    *("backpack", "blanket", "blender", "camera", "clock", "doormat", "drill", "fan", "helmet", "jacket"),
    *("kettle", "keyboard", "lamp", "mirror", "mug", "pillow", "printer", "radio", "rug", "scarf"),
    *("speaker", "teapot", "tent", "toaster", "umbrella", "vase", "wallet", "watch"),
)
_CUSTOMERS = 3


def address(rng: Random) -> str:
    return f"{rng.randint(1, 199)} {rng.choice(_STREETS)}, {rng.choice(_TOWNS)}"


def populate(rng: Random) -> Tables:
    """Each customer has a pending order, a delivered one and one more. No two items share a name."""
    tables: Tables = {"customers": [], "orders": [], "items": []}
    ids = rng.sample(range(1000, 10_000), 3 * _CUSTOMERS)
    goods = rng.sample(_GOODS, 2 * len(ids))
    for first in rng.sample(_FIRST, _CUSTOMERS):
        last, home = rng.choice(_LAST), address(rng)
        email = f"{first}.{last}@example.com".lower()
        tables["customers"].append({"email": email, "name": f"{first} {last}"})
        for status in ("pending", "delivered", rng.choice(("shipped", "shipped", "delivered"))):
            order_id = str(ids.pop())
            days = rng.randint(2, REFUND_DAYS) + rng.choice((0, 0, REFUND_DAYS - 1))
            tables["orders"].append(
                {
                    "id": order_id,
                    "email": email,
                    "status": status,
                    "days_since_delivery": days if status == "delivered" else None,
                    "address": home,
                }
            )
            tables["items"] += [
                {
                    "order_id": order_id,
                    "name": goods.pop(),
                    "price": rng.randint(8, 180),
                    "final_sale": int(rng.random() < 0.25),
                    "refunded": 0,
                }
                for _ in range(rng.randint(1, 2))
            ]
    return tables
