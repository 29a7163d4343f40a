"""Settings that were given and can have no effect, and why."""

from collections.abc import Collection, Iterator

from vct.paper.control import injected_steps
from vct.paper.schedule import steps_in
from vct.settings import DECLARED, GENERAL, LEARNING, TRANSLATION, Settings

WITHOUT_REDRAWING = {"strength", "keep_colors", "match_colors", "match_parts", "redraw"}
NO_STYLE = (
    "on mini, token vectors alone give no style, and an export holds little else; "
    "use the concept's own file, as learning saved it"
)


def without_effect(
    settings: Settings, given: Collection[str], used: Collection[str], draws: bool
) -> list[str]:
    """A sentence for each. The call reads only `used`, and `draws` numbers to learn or sample."""
    if set(given) >= DECLARED.keys():  # a whole record, handed back
        return []
    reasons = {name: "in this kind of call" for name in DECLARED if name not in used}
    for names, reason in _reasons(settings, draws, "grain" in used):
        reasons = dict.fromkeys(names, reason) | reasons
    said = [f"{name} has no effect {reasons[name]}" for name in given if name in reasons]
    idle = {"guidance": "the concept's tokens", "learn_rate": "learning on the tokens"}
    for name, what in idle.items():
        if name in given and name not in reasons and not getattr(settings, name):
            said.append(f"with {name} 0, {what} can have no effect")
    return said


def notes_on_learning(settings: Settings, given: Collection[str]) -> list[str]:
    used = settings.of(GENERAL, LEARNING)
    notes = without_effect(settings, given, used, draws=settings.learn_steps > 0)
    return notes if settings.makes_concept else []  # else it is refused


def _reasons(
    s: Settings, draws: bool, is_translating: bool
) -> Iterator[tuple[Collection[str], str]]:
    """The first that applies to a setting is the one given."""
    if not s.learn_steps:
        starting = {"tokens", "init"} if s.keep_reference else set()
        yield (
            s.of(LEARNING).keys() - {"learn_steps", "keep_reference", *starting},
            "with learn_steps 0",
        )
    if s.redraw == "never":
        yield (
            s.of(TRANSLATION).keys() - WITHOUT_REDRAWING,
            "where nothing is redrawn, as in the photo preset",
        )
    is_varied = s.grain or s.patches or s.match_colors or s.match_parts
    if not (draws or (is_translating and is_varied and s.redraw != "never")):
        yield ["seed"], "where nothing is random: here there is no learning and no grain"
    if not s.adapter_rank:
        yield ["adapter_rate"], "without adapter_rank"
    self_steps, cross_steps = injected_steps(s.self_attention, s.cross_attention, s.steps)
    covered = {"self_attention": self_steps, "cross_attention": cross_steps}
    covered["reference_attention"] = steps_in(s.reference_attention, s.steps)
    for name, steps in covered.items():
        if getattr(s, name) and not steps:
            yield [name], f"with steps {s.steps}, of which it covers none"
    if not covered["reference_attention"]:
        yield ["sharpen", "content_queries", "invert_reference"], "without reference_attention"
        if s.patches:
            yield ["patches"], "without reference_attention"
    if s.stroke_size < 1 and not (s.reference_attention or s.polish or s.inking):
        yield ["stroke_size"], "below 1 but on enlarging, without reference_attention or polish"
    if not s.hold_edges:
        yield ["edge_slack"], "without hold_edges"
    if s.content_iterations and s.residuals:
        yield ["residuals"], "beside content_iterations"
    if s.reuse_passes and not s.inverts_directly:
        yield ["reuse_passes"], "without direct inversion"
    if s.guidance_scale <= 1:
        yield ["guidance_from", "guidance_until"], "where the guidance is 1 or less"
