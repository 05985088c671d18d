"""The result of ``explain``, and its text, JSON and picture."""

import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    import jinja2

# The lengths at which users' text is cut, in the text and in the picture.
MAX_TEXT_CHARACTERS = 60
MAX_PICTURE_CHARACTERS = 48


@dataclass(frozen=True)
class Effect:
    """How much one input or ensemble member moved a prediction.

    Attributes:
        name: The feature's name, the neighbor's id, or the member's name.
        value: The node's value of the feature, the neighbor's label in the input, or the member's own prediction.
        effect: The prediction minus the prediction without it: in log-odds or, for regression, in the target's units.
        prediction_without: The probability, or the predicted number, without it.
    """

    name: str
    value: str | None
    effect: float
    prediction_without: float


class Section(NamedTuple):
    """One list of effects, with the template that joins an effect's name and value."""

    title: str
    value_template: str
    effects: list[Effect]

    def format_label(self, effect: Effect, max_characters: int) -> str:
        """Return the name and the value as one line without control characters."""
        label = effect.name if effect.value is None else self.value_template.format(effect.name, effect.value)
        return shorten_text(label, max_characters)


@dataclass(frozen=True, kw_only=True)
class Explanation:
    """What moved the prediction for one node. ``print`` shows it as text, and a notebook as a picture.

    Each list is sorted by decreasing magnitude. Inputs interact, so the effects do not sum to the prediction.

    Attributes:
        node: The node's id.
        task: ``classification``, ``multilabel`` or ``regression``.
        class_name: The class or label whose probability is explained; ``None`` for regression.
        prediction: That probability, or the predicted number.
        inputs: The effects of whole kinds of input.
        features: The effects of the node's own features, each against typical values.
        neighbor_features: The effects of features, each replaced in all other nodes.
        neighbors: The effects of neighbors, each removed from the graph.
        members: The effects of the ensemble's members, each against the constant prediction.
        notes: Sentences on how the input was read, and on approximations.
    """

    node: str
    task: str
    class_name: str | None
    prediction: float
    inputs: list[Effect]
    features: list[Effect]
    neighbor_features: list[Effect]
    neighbors: list[Effect]
    members: list[Effect]
    notes: list[str]

    def __str__(self) -> str:
        return "\n".join(self._iter_lines())

    def to_dict(self) -> dict[str, Any]:
        """Return the contents of ``explanation.json``."""
        return asdict(self)

    def to_svg(self) -> str:
        """Return the contents of ``explanation.svg``, a bar chart in which all text from the user's data is escaped."""
        sections = self._list_sections()
        return _load_template().render(
            explanation=self,
            headline=self._format_headline(),
            legend=self._format_legend(),
            sections=sections,
            max_effect=max((abs(effect.effect) for section in sections for effect in section.effects), default=0),
            max_characters=MAX_PICTURE_CHARACTERS,
        )

    def get_output_files(self) -> dict[str, str]:
        """Return the contents of the JSON file and of the picture, by file name."""
        return {"explanation.json": json.dumps(self.to_dict(), indent=1), "explanation.svg": self.to_svg()}

    def format_effect(self, effect: Effect) -> str:
        """Format the signed size of ``effect``."""
        return format_number(effect.effect, sign="+") if self.class_name is None else f"{effect.effect:+.2f}"

    def format_prediction(self, prediction: float) -> str:
        """Format a probability or a predicted number."""
        return format_prediction(prediction, is_probability=self.class_name is not None)

    def _repr_svg_(self) -> str:
        return self.to_svg()

    def _list_sections(self) -> list[Section]:
        sections = [
            Section("Inputs", "{} ({})", self.inputs),
            Section("Own features", "{} = {}", self.features),
            Section("Neighbors' features", "{} = {}", self.neighbor_features),
            Section("Neighbors", "{} (labeled {})", self.neighbors),
            Section("Ensemble members", "{} (alone: {})", self.members),
        ]
        return [section for section in sections if section.effects]

    def _format_headline(self) -> str:
        node = shorten_text(self.node, MAX_PICTURE_CHARACTERS // 2)
        prediction = self.format_prediction(self.prediction)
        if self.class_name is None:
            return f"Node {node}: the prediction is {prediction}"
        class_name = shorten_text(self.class_name, MAX_PICTURE_CHARACTERS // 2)
        return f"Node {node}: the probability of '{class_name}' is {prediction}"

    def _format_legend(self) -> str:
        unit = "the target's units" if self.class_name is None else "log-odds"
        return f"An effect is the prediction minus the prediction without that input, in {unit}."

    def _iter_lines(self) -> Iterator[str]:
        yield f"{self._format_headline()}."
        yield self._format_legend()
        rows = []
        for section in self._list_sections():
            rows += [("", "", ""), (section.title, "Effect", "Without")]
            for effect in section.effects:
                label = f"  {section.format_label(effect, MAX_TEXT_CHARACTERS)}"
                rows.append((label, self.format_effect(effect), self.format_prediction(effect.prediction_without)))
        label_width = max((len(label) for label, _, _ in rows), default=0)
        for label, size, prediction in rows:
            yield f"{label:<{label_width}}  {size:>9}  {prediction:>9}".rstrip()
        if self.notes:
            yield ""
            yield from map(shorten_text, self.notes)


def shorten_text(text: str, max_characters: int | None = None) -> str:
    r"""Replace the control characters, which terminals obey and XML forbids, and cut ``text`` with an ellipsis.

    >>> shorten_text("a\nbcdef", 5)
    'a bc…'
    """
    if max_characters is not None and len(text) > max_characters:
        text = f"{text[: max_characters - 1]}…"
    return "".join(character if character.isprintable() else " " for character in text)


def format_number(number: float, sign: str = "-") -> str:
    """Format at least four significant digits, without an exponent for large numbers.

    >>> format_number(52310.7), format_number(0.012345, sign="+")
    ('52,311', '+0.01235')
    """
    return f"{number:{sign},.0f}" if abs(number) >= 1000 else f"{number:{sign}.4g}"


def format_prediction(prediction: float, *, is_probability: bool) -> str:
    """Format a probability as a percentage, or else a number.

    >>> format_prediction(0.25, is_probability=True), format_prediction(0.99999, is_probability=True)
    ('25.0%', '>99.9%')
    """
    if not is_probability:
        return format_number(prediction)
    percentage = f"{prediction:.1%}"
    return {"0.0%": "<0.1%", "100.0%": ">99.9%"}.get(percentage, percentage)


@cache
def _load_template() -> "jinja2.Template":
    import jinja2

    return jinja2.Template(Path(__file__).with_name("explanation.svg").read_text(encoding="utf-8"), autoescape=True)
