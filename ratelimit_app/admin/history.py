"""The history of policies and tiers, with Revert."""

from django.contrib import messages
from django.core.exceptions import PermissionDenied
from django.core.paginator import Paginator
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.urls import URLPattern
from django.utils.translation import gettext as _

from .. import models
from ..callers.tenants import serves_a_tenants_users
from ..core.errors import InvalidPolicy
from ..lookup import consequences
from ..models.history import Kind, Source
from ..policies import history
from ..policies.reverts import CannotRevert, Revert, revert_of
from ..policies.rows import rows
from ..policies.states import State, TierNames, differences, in_text, policy_of
from ..policies.storage import tier_entry
from .base import ReadOnlyAdmin
from .editing import EditingAdmin, FormT, confirmation
from .notices import when

_PAGE = 50


class HasHistory(EditingAdmin[FormT]):
    """An admin whose History button leads to our page, which has the values and changes made elsewhere."""

    def history_view(
        self, request: HttpRequest, object_id: str, extra_context: object = None
    ) -> HttpResponse:
        if not self.has_view_permission(request):
            raise PermissionDenied
        return redirect(self.url("revision_changelist", kind=self.opts.model_name, id=object_id))


def _may(request: HttpRequest, action: str, kind: str) -> bool:
    return request.user.has_perm(f"ratelimit_app.{action}_{kind}")


def _visible_kinds(request: HttpRequest) -> list[str]:
    return [kind for kind in Kind.values if _may(request, "view", kind) or _may(request, "change", kind)]


def _may_revert(request: HttpRequest, revision: models.Revision) -> bool:
    needed = [("change", revision.kind)]
    if not revision.after:
        needed.append(("add", revision.kind))
    if _groups_in(revision.before) != _groups_in(revision.after):
        needed += [("add", "tierassignment"), ("delete", "tierassignment")]
    return all(_may(request, action, kind) for action, kind in needed)


def _groups_in(state: State | None) -> object:
    return state.get("groups", []) if state else []


class HistoryAdmin(ReadOnlyAdmin):
    """The list of changes to policies and tiers, and the page that reverts one."""

    def get_urls(self) -> list[URLPattern]:
        return [
            self.route("", "changelist", self.show),
            self.route("<int:key>/revert/", "revert", self.revert),
        ]

    def has_view_permission(self, request: HttpRequest, obj: object = None) -> bool:
        return bool(_visible_kinds(request))

    def has_module_permission(self, request: HttpRequest) -> bool:
        return not serves_a_tenants_users() and self.has_view_permission(request)

    def show(self, request: HttpRequest) -> HttpResponse:
        revisions = rows(models.Revision).filter(kind__in=_visible_kinds(request)).order_by("-id")
        kind, key = request.GET.get("kind", ""), request.GET.get("id", "")
        is_filtered = kind in Kind.values and key.isdecimal() and len(key) < 18
        if is_filtered:
            revisions = revisions.filter(kind=kind, object_id=key)
        page = Paginator(revisions, _PAGE).get_page(request.GET.get("p"))
        tiers = history.known_tier_names()
        entries = [
            (
                revision,
                when(revision.time),
                _changes(revision.before, revision.after, tiers),
                revision.before and _may_revert(request, revision),
            )
            for revision in page
        ]
        return self.page(
            request, "history.html", _("History"), entries=entries, page=page, is_filtered=is_filtered
        )

    def revert(self, request: HttpRequest, key: int) -> HttpResponse:
        revision = get_object_or_404(rows(models.Revision), id=key)
        if not _may_revert(request, revision):
            raise PermissionDenied
        back = self.url("revision_changelist")
        with history.editing(Source.REVERT, request.user.get_username()):
            try:
                revert = revert_of(revision)
            except CannotRevert as reason:
                self.message_user(request, str(reason), messages.ERROR)
                return redirect(back)
            tiers = history.known_tier_names()
            changes = _changes(revert.current, revert.wanted, tiers)
            notes = _consequences(revert, tiers)
            token = confirmation([*notes, repr(changes)])
            if request.POST.get("_confirmed") == token:
                revert.apply()
                self.message_user(
                    request, _("The change to “%s” was reverted.") % revision.name, messages.SUCCESS
                )
                return redirect(back)
        title = _("Revert the change to “%s”?") % revision.name
        return self.page(
            request, "revert.html", title, changes=changes, notices=notes, confirmation=token, back=back
        )


def _changes(before: State | None, after: State | None, tiers: TierNames) -> list[tuple[str, str, str]]:
    return differences(in_text(before, tiers), in_text(after, tiers))


def _consequences(revert: Revert, tiers: TierNames) -> list[str]:
    wanted = revert.wanted
    if revert.kind == Kind.TIER:
        return consequences.of_tier(revert.key, wanted["name"], tier_entry(wanted))
    if revert.current is None:
        return [_("Any overrides that were deleted with it do not come back.")]
    try:
        return consequences.of_policy(policy_of(revert.current, tiers), policy_of(wanted, tiers))
    except InvalidPolicy:  # What is stored now is invalid, so there is nothing to compare with.
        return []
