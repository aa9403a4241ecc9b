"""The simulator page: one stream of requests against every rate algorithm."""

from collections.abc import Mapping
from itertools import chain

from django import forms
from django.http import HttpRequest, HttpResponse
from django.urls import URLPattern
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from ..core.clock import SECOND
from ..models.policies import ALGORITHMS
from ..simulation.simulator import CLIENTS, Run, Scenario, common_length, simulate, simulated_rate
from ..simulation.traffic import PATTERNS
from .base import ReadOnlyAdmin, shown_on
from .charts import Column, chart, round_top

_DEFAULTS = {"rate": "10/s", "traffic": "boundary", "clients": "give_up"}
_UNITS = ((_("d"), 86_400), (_("h"), 3600), (_("min"), 60), (_("s"), 1))
_KINDS = ("passed", "delayed", "refused")


class ScenarioForm(forms.Form):
    """The limit and the traffic to simulate, which it parses into `scenario`."""

    scenario: Scenario | None = None

    rate = forms.CharField(label=_("Rate"))
    burst = forms.IntegerField(label=_("Burst"), required=False)
    traffic = forms.ChoiceField(
        label=_("Traffic"), choices=[(name, _(label)) for name, (_generate, label) in PATTERNS.items()]
    )
    seconds = forms.IntegerField(label=_("Length (s)"), required=False)
    seed = forms.IntegerField(label=_("Seed"), required=False)
    duration = forms.FloatField(label=_("A request takes (s)"), required=False)
    in_flight = forms.IntegerField(label=_("Concurrency cap"), required=False)
    clients = forms.ChoiceField(
        label=_("Refused clients"), choices=[(name, _(label)) for name, label in CLIENTS.items()]
    )
    deadline = forms.FloatField(label=_("Deadline (s)"), required=False)

    def clean(self) -> None:
        if not self.errors:
            given = {name: value for name, value in self.cleaned_data.items() if value is not None}
            with shown_on(self):
                self.scenario = Scenario(rate=simulated_rate(given.pop("rate")), **given)


class SimulatorAdmin(ReadOnlyAdmin):
    """The page that shows a card for each algorithm's run."""

    def get_urls(self) -> list[URLPattern]:
        return [self.route("", "changelist", self.show)]

    def has_view_permission(self, request: HttpRequest, obj: object = None) -> bool:
        return any(request.user.has_perm(f"ratelimit_app.{action}_policy") for action in ("view", "change"))

    def show(self, request: HttpRequest) -> HttpResponse:
        form = ScenarioForm(_DEFAULTS | request.GET.dict())
        cards = _cards(simulate(form.scenario)) if form.is_valid() and form.scenario else []
        return self.page(request, "simulator.html", _("Simulator"), form=form, cards=cards)


def _cards(runs: list[Run]) -> list[dict[str, object]]:
    length = common_length(runs)
    timelines = [run.timeline(length) for run in runs]
    # The charts share their scales, so that they can be compared.
    every_step = list(chain.from_iterable(timelines))
    most_requests = round_top(max(sum(_outcomes(step).values()) for step in every_step))
    most_in_flight = round_top(max(step["in_flight"] for step in every_step))
    ticks = [_time_label(length * quarter / 4 / SECOND, length) for quarter in range(5)]

    cards: list[dict[str, object]] = []
    for run, timeline in zip(runs, timelines, strict=True):
        requests = [_requests_column(step, length) for step in timeline]
        work = [Column(str(step["in_flight"]), {"working": step["in_flight"]}) for step in timeline]
        cards.append(
            {
                "name": ALGORITHMS[run.algorithm],
                "sentence": run.sentence(gettext),
                "figures": run.figures(),
                "limit": run.scenario.rate.amount,
                "share": f"{run.percent_through}%",
                "chart": chart(requests, ticks, most_requests),
                "work": chart(work, (), most_in_flight) if run.scenario.duration else None,
            }
        )
    return cards


def _outcomes(step: Mapping[str, float]) -> dict[str, float]:
    return {kind: step[kind] for kind in _KINDS}


def _requests_column(step: Mapping[str, float], length: int) -> Column:
    tooltip = gettext("%(time)s: %(passed)s passed, %(delayed)s delayed, %(refused)s refused")
    return Column(tooltip % {**step, "time": _time_label(step["second"], length)}, _outcomes(step))


def _time_label(seconds: float, length: int) -> str:
    """In the largest unit that the run's length holds four of, or else in seconds."""
    unit, size = next((unit, size) for unit, size in _UNITS if length >= 4 * size * SECOND or size == 1)
    return f"{round(seconds / size, 2):,g} {unit}"
