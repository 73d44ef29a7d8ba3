"""How the gateway answers in each protocol. A taped reply and a live one look the same."""

from misstep.agents.gateway.answers.base import Answer
from misstep.agents.gateway.answers.chat import ChatAnswer
from misstep.agents.gateway.answers.messages import MessagesAnswer
from misstep.agents.gateway.answers.responses import ResponsesAnswer

ANSWERS: dict[str, type[Answer]] = {
    kind.protocol.PATH: kind for kind in (ChatAnswer, MessagesAnswer, ResponsesAnswer)
}
"""By the path that a client posts to."""
