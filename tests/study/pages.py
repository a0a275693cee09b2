from html.parser import HTMLParser


class Page(HTMLParser):
    """What a notebook would show of an object."""

    def __init__(self, shown):
        super().__init__()
        # `tags` holds the names of attributes too. `pieces` holds each text with its class.
        self.tags, self.pieces, self.kind = set(), [], None
        # Each line of a turn, as its indentation in steps and its text.
        self.lines, self._is_in_turn = [], False
        self.feed(shown._repr_html_())
        self.text = "".join(data for _, data in self.pieces)

    def handle_starttag(self, tag, attributes):
        named = dict(attributes)
        self.tags |= {tag, *named}
        self.kind = named.get("class")
        if self._is_in_turn and tag == "div":
            margin = named.get("style", "").removeprefix("margin-left:").removesuffix("em")
            self.lines.append([round(float(margin or 0) / 1.2), ""])
        self._is_in_turn = self.kind == "turn" or (self._is_in_turn and tag in ("div", "span"))

    def handle_data(self, data):
        self.pieces.append((self.kind, data))
        if self._is_in_turn and self.lines:
            self.lines[-1][1] += data
