"""The notes under a table, written from what each model really used."""

from collections.abc import Callable

from causalshrink.report.arrange import Block, Key
from causalshrink.report.body import Style, names_terms
from causalshrink.report.markup import compose, joined
from causalshrink.report.models import Model

_ENCLOSURES = {"()": "parentheses", "[]": "brackets", "{}": "braces"}


def automatic_notes(blocks: list[Block], columns: dict[Key, str], style: Style, alpha: float) -> list[str]:
    """What the entries are, how they were computed, and what the stars mean.

    `columns` says how to refer to each column.
    """
    models = [model for block in blocks for model in block.models.values()]
    level = f"{100 * (1 - alpha):g}%"
    notes = _entries(blocks)
    if style.show:
        names = {"se": "standard errors", "ci": f"{level} confidence intervals", "p": "p-values"}
        text = ", ".join(f"{names[what]} in {_ENCLOSURES[style.brackets(what)]}" for what in style.show)
        notes.append((text if text.startswith("p-") else text[0].upper() + text[1:]) + ".")
    if style.show or style.stars:
        notes += _by_place("Covariance", blocks, columns, style, lambda model: model.covariance)
        if any(model.covariance is None for model in models) and (style.stars or style.show != ("se",)):
            notes.append("Inference for published figures uses the normal distribution.")
    if any(model.weights for model in models):
        notes += _by_place("Weights", blocks, columns, style, lambda m: m.weights and style.label(m.weights))
    tests = [c.unbounded.test for m in models for c in m.coefficients.values() if c.unbounded is not None]
    if tests:
        notes.append(
            f"Where the data do not identify a coefficient, its {level} confidence set "
            f"({', '.join(dict.fromkeys(tests))}) replaces the estimate."
        )
    if style.stars:
        notes.append(", ".join(f"{'*' * i}\xa0p\xa0<\xa0{p:g}" for i, p in enumerate(style.stars, 1)) + ".")
    return notes


def _entries(blocks: list[Block]) -> list[str]:
    """With estimators in rows, the coefficient's name appears nowhere else."""
    bare = [block for block in blocks if not names_terms(blocks, block.panel)]
    fitted = [m for block in bare for m in block.models.values() if m.covariance is not None]
    terms = list(dict.fromkeys(term for model in fitted for term in model.coefficients))
    return [compose("Entries are coefficients on ", joined(terms, ", "), ".")] if terms else []


def _by_place(
    subject: str,
    blocks: list[Block],
    columns: dict[Key, str],
    style: Style,
    describe: Callable[[Model], str | None],
) -> list[str]:
    """One sentence that gives each description with the columns, rows or cells it applies to."""
    cells = [
        (
            joined(map(style.label, filter(None, (block.panel, block.row))), " / "),
            columns[key],
            describe(model),
        )
        for block in blocks
        for key, model in block.models.items()
        if model.covariance is not None and any(c.unbounded is None for c in model.coefficients.values())
    ]
    texts = list(dict.fromkeys(text for *_, text in cells if text))
    if not texts:
        return []
    if all(text == texts[0] for *_, text in cells):
        return [compose(f"{subject}: ", texts[0], ".")]
    by_column = [(column, text) for _, column, text in cells]
    by_block = [(block, text) for block, _, text in cells]
    by_cell = [(compose(block, " ", column), text) for block, column, text in cells]
    places = next((p for p in (by_column, by_block) if len(dict(p)) == len(set(p))), by_cell)
    clauses = [
        compose(text, " for ", joined((place for place, own in dict(places).items() if own == text), ", "))
        for text in texts
    ]
    return [compose(f"{subject}: ", joined(clauses, "; "), ".")]
