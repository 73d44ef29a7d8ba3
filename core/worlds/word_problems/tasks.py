"""Short arithmetic word problems of two or three operations, with whole answers."""

from random import Random

from misstep.records import Task
from misstep.records.ids import rng_of
from misstep.worlds.word_problems.templates import TEMPLATES, Template

# fmt: off
_NAMES = (
    "Ada", "Amir", "Anna", "Ben", "Carla", "Chen", "Dana", "David", "Elena", "Emil", "Farah", "Felix",
    "Grace", "Hana", "Hugo", "Ines", "Ivan", "Jack", "Julia", "Kenji", "Kofi", "Lena", "Leo", "Lucy",
    "Maria", "Mateo", "Maya", "Nadia", "Noah", "Nora", "Olga", "Omar", "Paul", "Priya", "Ravi", "Rosa",
    "Sam", "Sofia", "Tariq", "Tess", "Tom", "Uma", "Victor", "Wendy", "Yara", "Yusuf", "Zara", "Zoe",
)
_THINGS = (
    "badges", "balloons", "beads", "buttons", "candles", "cards", "crayons", "erasers", "magnets",
    "marbles", "pencils", "pens", "ribbons", "shells", "stamps", "stickers", "tiles", "tokens",
)
_FOOD = (
    "bagels", "biscuits", "brownies", "buns", "cookies", "cupcakes", "doughnuts", "dumplings", "muffins",
    "pancakes", "pies", "pretzels", "rolls", "sandwiches", "tarts", "waffles",
)
_GOODS = (
    "books", "bowls", "caps", "games", "hats", "kites", "lamps", "mugs", "notebooks", "plants", "plates",
    "posters", "puzzles", "scarves", "shirts", "toys", "umbrellas", "vases",
)
_HOLDERS = (
    ("bag", "bags"), ("basket", "baskets"), ("box", "boxes"), ("carton", "cartons"), ("jar", "jars"),
    ("pack", "packs"), ("tin", "tins"), ("tray", "trays"),
)
# fmt: on
_PLACES = ("market", "shop", "store", "mall", "supermarket", "corner shop", "gift shop")


def generate(seed: int, index: int) -> Task:
    rng = rng_of("word_problems", seed, index)
    template = _template(seed, index)
    numbers, answer = _numbers(template, rng)
    name, friend = rng.sample(_NAMES, 2)
    holder, holders = rng.choice(_HOLDERS)
    question = template.text.format(
        name=name,
        friend=friend,
        things=rng.choice(_THINGS),
        food=rng.choice(_FOOD),
        goods=rng.choice(_GOODS),
        place=rng.choice(_PLACES),
        holder=holder,
        holders=holders,
        **dict(zip("abcd", numbers, strict=False)),
    )
    return Task(f"word-{index}", question, str(answer))


def _template(seed: int, index: int) -> Template:
    """Deal the templates in shuffled rounds, so that even a small build meets them all."""
    round_, place = divmod(index, len(TEMPLATES))
    return rng_of("word_templates", seed, round_).sample(TEMPLATES, len(TEMPLATES))[place]


def _numbers(template: Template, rng: Random) -> tuple[list[int], int]:
    """The numbers and the answer all differ, so copying a number from the question is never right."""
    while True:
        numbers = [rng.randint(*bounds) for bounds in template.ranges]
        answer = template.solve(*numbers)
        if answer >= 2 and answer == int(answer) and len({*numbers, answer}) == len(numbers) + 1:
            return numbers, int(answer)
