"""Users' text made safe for each output format, and the one way to opt out."""

import html
import re
import unicodedata
from collections.abc import Callable, Iterable
from typing import Self


class Raw(str):
    r"""A label, note or caption that carries its own markup and is not escaped.

    `Raw(r"$\beta$")` goes as it is into LaTeX, HTML and Markdown. `Raw("β", latex=r"$\beta$")` gives
    markup for the named formats only; the others get the plain text. Word and CSV always get the text.
    """

    markup: dict[str, str]

    def __new__(
        cls, text: str, *, latex: str | None = None, html: str | None = None, markdown: str | None = None
    ) -> Self:
        self = super().__new__(cls, text)
        given = {"latex": latex, "html": html, "markdown": markdown}
        self.markup = {name: str(code) for name, code in given.items() if code is not None}
        self.markup = self.markup or dict.fromkeys(given, str(text))
        return self


def as_text(value: object) -> str:
    """A name of any type as a string; `Raw` stays raw."""
    return value if isinstance(value, Raw) else str(value)


def escape(text: str, language: str) -> str:
    """Write text in "latex", "html" or "markdown" so that it displays as itself."""
    if isinstance(text, Raw) and language in text.markup:
        return text.markup[language]
    return _ESCAPES[language](plain(text))


def compose(*parts: str) -> str:
    """Join pieces of text, each of which stays raw or plain as it was."""
    text = "".join(parts)
    if not any(isinstance(part, Raw) for part in parts):
        return text
    return Raw(text, **{name: "".join(escape(part, name) for part in parts) for name in _ESCAPES})


def joined(names: Iterable[str], separator: str) -> str:
    """The names that are not empty, with a separator between them."""
    return compose(*[part for name in names if name for part in (separator, name)][1:])


def plain(text: str) -> str:
    """Text on one line, without the control characters that terminals obey and XML forbids."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\ufffe\uffff]+", " ", text)


def spreadsheet(text: str) -> str:
    """Text that a spreadsheet will not run as a formula, or read as an accountant's negative number."""
    text = plain(text)
    return "'" + text if re.match(r"\s*([=+\-@]|\([\d.,]+\)$)", text) else text


def _markdown(text: str) -> str:
    # Entities stand for the characters whose backslash escapes only some dialects know.
    text = re.sub(r"[\\`*\[\]|]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", html.escape(text, quote=False))
    return re.sub(r"[$~^{]", lambda match: f"&#{ord(match[0])};", text)


def _commands(characters: str, names: str, template: str) -> dict[str, str]:
    return {key: template % name for key, name in zip(characters, names.split(), strict=True)}


# Only what the LaTeX kernel offers under any font encoding, so that no package is needed.
_LATEX = {
    **{character: "\\" + character for character in "#$%&_{}"},
    **_commands(
        "\\^~<>|`°€£¥¢§¶©®™‰†‡•…¡¿",
        "backslash asciicircum asciitilde less greater bar asciigrave degree euro sterling yen cent section "
        "paragraph copyright registered trademark perthousand dagger daggerdbl bullet ellipsis exclamdown "
        "questiondown",
        r"\text%s{}",
    ),
    **_commands(
        "αβγδεϵζηθϑικλμµνξπρσςτυφϕχψωΓΔ∆ΘΛΞΠΣΥΦΨΩ",
        "alpha beta gamma delta varepsilon epsilon zeta eta theta vartheta iota kappa lambda mu mu nu xi pi "
        "rho sigma varsigma tau upsilon varphi phi chi psi omega Gamma Delta Delta Theta Lambda Xi Pi Sigma "
        "Upsilon Phi Psi Omega",
        r"$\%s$",
    ),
    **_commands(
        "×÷±·≤≥≠≈∞∪∩∈→←√∑∂ℓ‖",
        "times div pm cdot leq geq neq approx infty cup cap in rightarrow leftarrow surd sum partial ell |",
        r"$\%s$",
    ),
    **_commands("ßæÆœŒøØłŁı", "ss ae AE oe OE o O l L i", r"{\%s}"),
    **_commands(
        '"ðÐþÞđĐ«»„',
        "textquotedbl dh DH th TH dj DJ guillemotleft guillemotright quotedblbase",
        r"{\fontencoding{T1}\selectfont\%s}",
    ),
    **dict(zip("ΑΒΕΖΗΙΚΜΝΟΡΤΧο", "ABEZHIKMNOPTXo", strict=True)),
    "−": "$-$",
    "–": "--",
    "—": "---",
    "‘": "`",
    "’": "'",
    "“": "``",
    "”": "''",
    "′": "$'$",
    "\xa0": "~",
    "✓": r"$\surd$",
    "½": "1/2",
    "¼": "1/4",
    "¾": "3/4",
}
_ACCENTS = {
    **_commands(
        "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0323\u0326\u0327",
        "` ' ^ ~ = u . \" r H v d textcommabelow c",
        r"\%s{%%s}",
    ),
    "\u0328": r"{\fontencoding{T1}\selectfont\k{%s}}",
}
_SCRIPTS = str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻₀₁₂₃₄₅₆₇₈₉", "0123456789+-0123456789")
_TOKENS = re.compile(r"(?P<above>[⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻]+)|(?P<below>[₀-₉]+)|.[\u0300-\u036f]*")


def _latex(text: str) -> str:
    code = _TOKENS.sub(_latex_token, text)
    # Fonts would join these pairs into a dash or a quotation mark.
    if re.search(r"--|''|,,", text):
        code = re.sub(r"([-',])(?=\1)", r"\1{}", code)
    # After a line break or a rule, LaTeX reads a leading [ or * as that command's option.
    return re.sub(r"^\s*([\[*])", r"{\1}", code)


def _latex_token(match: re.Match[str]) -> str:
    token = match[0]
    if match.lastgroup:
        return f"${'^' if match.lastgroup == 'above' else '_'}{{{token.translate(_SCRIPTS)}}}$"
    if token in _LATEX or token.isascii():
        return _LATEX.get(token, token)
    base, *marks = list(unicodedata.normalize("NFD", token))
    if (base in _LATEX or base.isascii()) and all(mark in _ACCENTS for mark in marks):
        code = _LATEX.get(base, base)
        for mark in marks:
            code = _ACCENTS[mark] % code
        return code
    # pdfLaTeX stops at a character that it has no font for, so it gets the code point.
    points = "".join(f"[U+{ord(character):04X}]" for character in token)
    safe = "".join(_LATEX.get(character, character) for character in token)
    return rf"{{\ifdefined\Umathcode{{}}{safe}\else{points}\fi}}"


_ESCAPES: dict[str, Callable[[str], str]] = {"latex": _latex, "html": html.escape, "markdown": _markdown}
