"""Says the same in the messages that a particular chat template can take."""

import dataclasses

from kvsim_traces.text.conversation import Conversation, Message


def with_one_system_message(messages: list[Message]) -> list[Message]:
    """Puts all system and developer messages into one at the front, as vLLM does."""
    system = [message for message in messages if message.role in ("system", "developer")]
    others = [message for message in messages if message.role not in ("system", "developer")]
    if len(system) <= 1:
        return [*(dataclasses.replace(message, role="system") for message in system), *others]
    text = "\n\n".join("\n".join(message.texts) for message in system if any(message.texts))
    return [Message("system", "system", [text]), *others]


def with_calls_apart(messages: list[Message]) -> list[Message]:
    """Gives each tool call a message of its own."""
    apart = []
    for message in messages:
        apart.append(dataclasses.replace(message, calls=message.calls[:1]))
        apart += [Message(message.place, message.role, [], [call]) for call in message.calls[1:]]
    return apart


def made_plain(conversation: Conversation) -> Conversation:
    """Avoids all that templates are known to refuse in a request that its own provider took."""
    blanks = {"description": "", "parameters": {}}
    tools = [
        tool
        | {"function": {key: blanks.get(key) if value is None else value for key, value in tool["function"].items()}}
        for tool in conversation.tools
    ]
    messages = [
        dataclasses.replace(each, texts=[], reasoning="\n".join([each.reasoning, *each.texts]))
        if each.calls and each.reasoning
        else each
        for each in with_one_system_message(conversation.messages)
    ]
    return dataclasses.replace(conversation, messages=messages, tools=tools)
