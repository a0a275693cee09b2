"""What a model writes after the prompt, with control tokens spelled out."""


def element(tag, body, attributes=""):
    return f"<|open|>{tag}{attributes}<|sep|>{body}<|close|>{tag}<|sep|>"


def turn(reasoning, content, *cities):
    """Reasoning is None with thinking off. Each city is a call of the weather tool."""
    text = "" if reasoning is None else f"{reasoning}<|close|>think<|sep|><|open|>response<|sep|>"
    calls = "".join(
        element(
            "call",
            element("argument", city, ' key="city" type="string"'),
            f' tool="weather" index="{index}"',
        )
        for index, city in enumerate(cities, 1)
    )
    text += f"{content}<|close|>response<|sep|>{calls and element('tools', calls)}"
    return text + "<|close|>message<|sep|><|end_of_msg|>"
