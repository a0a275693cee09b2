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


def airport_call(name, code):
    """A turn that calls a custom tool."""
    return turn("Hm", "", code).replace("weather", name).replace('"city"', '"input"')


def weather_calls(*cities):
    """How a client sees the calls of `turn`."""
    return [("weather", {"city": city}) for city in cities]
