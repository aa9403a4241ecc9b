from typing import Any

from django import forms
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from ..core.clock import SECOND
from ..models.policies import ALGORITHMS
from ..simulation.simulator import CLIENTS, Run, Scenario, common_length, simulate, simulated_rate
from ..simulation.traffic import PATTERNS
from .base import ReadOnlyAdmin, shown_on
from .charts import chart, round_top

_DEFAULTS = {"rate": "10/s", "traffic": "boundary", "clients": "give_up"}
_UNITS = ((_("d"), 86_400), (_("h"), 3600), (_("min"), 60), (_("s"), 1))
_KINDS = ("passed", "delayed", "refused")


class ScenarioForm(forms.Form):
    scenario: Scenario | None = None

    rate = forms.CharField(label=_("Rate"))
    burst = forms.IntegerField(label=_("Burst"), required=False)
    traffic = forms.ChoiceField(
        label=_("Traffic"), choices=[(name, _(label)) for name, (_p, label) in PATTERNS.items()]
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
    def get_urls(self) -> list[Any]:
        return [self.route("", "changelist", self.show)]

    def has_view_permission(self, request: Any, obj: Any = None) -> bool:
        return any(request.user.has_perm(f"ratelimit_app.{action}_policy") for action in ("view", "change"))

    def show(self, request: Any) -> Any:
        form = ScenarioForm(_DEFAULTS | request.GET.dict())
        cards = _cards(simulate(form.scenario)) if form.is_valid() and form.scenario else []
        return self.page(request, "simulator.html", _("Simulator"), form=form, cards=cards)


def _cards(runs: list[Run]) -> list[dict[str, Any]]:
    length = common_length(runs)
    timelines = [run.timeline(length) for run in runs]
    top = round_top(
        max(sum(column[kind] for kind in _KINDS) for timeline in timelines for column in timeline)
    )
    busiest = round_top(max(column["in_flight"] for timeline in timelines for column in timeline))
    unit, size = next(pair for pair in _UNITS if length >= 4 * pair[1] * SECOND or pair[1] == 1)

    def moment(seconds: float) -> str:
        return f"{round(seconds / size, 2):,g} {unit}"

    ticks = [moment(length * quarter / 4 / SECOND) for quarter in range(5)]
    tooltip = gettext("%(time)s: %(passed)s passed, %(delayed)s delayed, %(refused)s refused")
    return [
        {
            "name": ALGORITHMS[run.algorithm],
            "sentence": run.sentence(gettext),
            "figures": run.figures(),
            "limit": run.scenario.rate.amount,
            "share": f"{run.percent_through}%",
            "chart": chart(
                [
                    (
                        tooltip % {**column, "time": moment(column["second"])},
                        {kind: column[kind] for kind in _KINDS},
                    )
                    for column in timeline
                ],
                ticks,
                top,
            ),
            "work": run.scenario.duration
            and chart(
                [(str(column["in_flight"]), {"working": column["in_flight"]}) for column in timeline],
                (),
                busiest,
            ),
        }
        for run, timeline in zip(runs, timelines, strict=True)
    ]
