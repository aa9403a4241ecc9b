"""The error that every way of writing a policy shares."""

from collections.abc import Callable, Collection


def gettext_noop(message: str) -> str:
    """Mark a message for makemessages; the admin translates it when it is shown."""
    return message


class InvalidPolicy(ValueError):
    """Names the cause, and the field at fault so that a form or a file can point at it."""

    def __init__(self, field: str, template: str, **values: object) -> None:
        self.field, self.template, self.values = field, template, values
        super().__init__(self.message())

    def message(self, translate: Callable[[str], str] = str) -> str:
        return translate(self.template) % self.values


def shown(value: object) -> str:
    return f"{value!r:.80}"


def require_choice(field: str, value: str, choices: Collection[str]) -> None:
    if value not in choices:
        template = gettext_noop("%(value)s is not one of: %(choices)s.")
        raise InvalidPolicy(field, template, value=shown(value), choices=", ".join(choices))


def require_number(field: str, value: object, least: int, most: int) -> None:
    if type(value) is not int or not least <= value <= most:
        template = gettext_noop("%(name)s must be a whole number from %(least)s to %(most)s, not %(value)s.")
        raise InvalidPolicy(field, template, name=field, least=least, most=f"{most:,}", value=shown(value))
