"""A page's forms, as a browser would send them."""

from html.parser import HTMLParser

ADMIN = "/admin/ratelimit_app/"


class _Forms(HTMLParser):
    def __init__(self):
        super().__init__()
        self.forms, self._open = [], None

    def handle_starttag(self, tag, attributes):
        given = dict(attributes)
        if tag == "form":
            self.forms.append((given.get("action"), {}, []))
        if not self.forms:
            return
        _, fields, buttons = self.forms[-1]
        name, kind = given.get("name"), given.get("type")
        if tag == "input" and kind == "submit":
            buttons.append((given["value"], name))
        elif tag == "input" and name and (kind != "checkbox" or "checked" in given):
            fields.setdefault(name, []).append(given.get("value") or ("on" if kind == "checkbox" else ""))
        elif tag in ("select", "textarea") and name:
            self._open = (tag, name)
            fields[name] = [""] if tag == "textarea" else []
        elif tag == "option" and self._open and ("selected" in given or not fields[self._open[1]]):
            fields[self._open[1]] = [given["value"]]

    def handle_data(self, data):
        if self._open and self._open[0] == "textarea":
            self.forms[-1][1][self._open[1]] = [data.removeprefix("\n")]

    def handle_endtag(self, tag):
        if tag in ("select", "textarea"):
            self._open = None


class Tab:
    """A page that stays as it was loaded, however often its buttons are pressed."""

    def __init__(self, client, page):
        self.client = client
        self.page = client.get(ADMIN + page, follow=True) if isinstance(page, str) else page
        assert self.page.status_code == 200
        self.text, self.context = self.page.text, self.page.context

    def press(self, button="Save", number=0, **typed):
        """A double underscore in a field's name stands for a hyphen. A value of None unticks it."""
        (parser := _Forms()).feed(self.text)
        found = [
            (action, fields, name)
            for action, fields, buttons in parser.forms
            for label, name in buttons
            if label == button
        ]
        action, fields, name = found[number]
        data = (
            fields
            | ({name: button} if name else {})
            | {key.replace("__", "-"): value for key, value in typed.items()}
        )
        request = self.page.request
        here = request["PATH_INFO"] + ("" if action else f"?{request['QUERY_STRING']}")
        url = action if action and action.startswith("/") else here
        data = {key: value for key, value in data.items() if value is not None}
        return Tab(self.client, self.client.post(url, data, follow=True))
