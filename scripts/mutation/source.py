"""Finds the mutants of a C file, and writes it with each behind a switch.

It relies on clang-format: a function's braces stand alone, and binary operators have spaces."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby

NOT_CODE = re.compile(r"/\*.*?\*/|\"(?:\\.|[^\"\\])*\"|'(?:\\.|[^'\\])*'|^#(?:\\\n|[^\n])*", re.S | re.M)
BODY = re.compile(r"^\{$.*?^\}$", re.S | re.M)
CONDITION = re.compile(r"\b(if|while|for) \(")
STATEMENT = re.compile(r"[;{}):]\s*\n +(?=[\w*(+-])|\belse\s*\n +(?=[\w*(+-])")
NO_STATEMENT = re.compile(
    r"(if|else|for|while|do|switch|case|default|goto|static|enum|assert|_Static_assert|va_\w+|"
    r"\w*for_each\w*|\w*FOR_EACH\w*)\b|\(void\)"
)
DECLARATION = re.compile(r"(?!return\b)\w+ [\w *]*\w(\[[^]]*\])*\s*(?P<next>[=;,])|[\w ]+ \*?\(\*")

BINARY = {
    "<": "<=", "<=": "<", ">": ">=", ">=": ">", "==": "!=", "!=": "==", "&&": "||", "||": "&&",
    "+": "-", "-": "+", "*": "/", "/": "*", "%": "/", "+=": "-=", "-=": "+=",
    "&": "|", "|": "&", "|=": "&=", "&=": "|=", "<<": ">>", ">>": "<<",
}  # fmt: skip
OTHER = {"++": "--", "--": "++", "!": "!!", "true": "false", "false": "true", "MIN": "MAX", "MAX": "MIN"}
OPERATOR = re.compile(
    rf"(?<= )({'|'.join(map(re.escape, BINARY))})(?=\s)|\+\+|--|!(?!=)|\b(true|false|MIN|MAX)\b"
)


@dataclass(frozen=True, order=True)
class Site:
    """An expression, or a statement with its semicolon."""

    start: int
    end: int
    is_statement: bool


@dataclass(frozen=True, order=True)
class Mutant:
    path: str
    site: Site
    site_line: int
    line: int
    replacement: str  # of the whole site, on one line
    description: str

    def __str__(self) -> str:
        return f"{self.path}:{self.line}: {self.description}"


def blank(match: re.Match[str]) -> str:
    return re.sub(r"[^\n]", "_" if match[0][0] in "\"'" else " ", match[0])


def find_unnested(code: str, start: int, wanted: str) -> int:
    depth = 0
    for at in range(start, len(code)):
        if depth == 0 and code[at] in wanted:
            return at
        depth += (code[at] in "([{") - (code[at] in ")]}")
    return len(code)


def conditions(code: str, start: int, end: int) -> Iterator[Site]:
    for match in CONDITION.finditer(code, start, end):
        is_for = match[1] == "for"
        first = find_unnested(code, match.end(), ";") + 1 if is_for else match.end()
        last = find_unnested(code, first, ";)")
        if code[first:last].strip():
            yield Site(first, last, False)


def statements(code: str, start: int, end: int) -> Iterator[Site]:
    while match := STATEMENT.search(code, start, end):
        start = match.end()
        if header := CONDITION.search(code, start, code.index("\n", start)):
            start = find_unnested(code, header.end(), ")")
        elif not NO_STATEMENT.match(code, start):
            first, start = start, find_unnested(code, start, ";})")
            declaration = DECLARATION.match(code, first)
            if code[start] != ";":
                continue
            if not declaration:
                yield Site(first, start + 1, True)
            elif declaration["next"] == "=" and code[declaration.end() :].lstrip()[0] not in "{_":
                yield Site(declaration.end(), find_unnested(code, declaration.end(), ";,"), False)


def one_line(text: str) -> str:
    return re.sub(r"\s*\n\s*", " ", text).strip()


def mutants_at(path: str, text: str, code: str, site: Site, is_condition: bool) -> Iterator[Mutant]:
    def make(at: int, replacement: str, description: str) -> Mutant:
        site_line, line = (text.count("\n", 0, place) + 1 for place in (site.start, at))
        return Mutant(path, site, site_line, line, one_line(replacement), one_line(description))

    original = text[site.start : site.end]
    operators = list(OPERATOR.finditer(code, site.start, site.end))
    for operator in operators:
        new = (BINARY | OTHER)[operator[0]]
        before, after = text[site.start : operator.start()], text[operator.end() : site.end]
        marked = f"{before.split(chr(10))[-1]}«{operator[0]} → {new}»{after.split(chr(10))[0]}"
        yield make(operator.start(), before + new + after, marked)
    if is_condition and not operators:
        yield make(site.start, f"!({original})", f"negate: {original}")
    if site.is_statement and not original.startswith("return "):
        yield make(site.start, ";", f"delete: {original}")


def find_mutants(path: str, text: str) -> Iterator[Mutant]:
    code = NOT_CODE.sub(blank, text)
    for body in BODY.finditer(code):
        tests = set(conditions(code, *body.span()))
        end = 0
        for site in sorted(tests | set(statements(code, *body.span()))):
            if site.start >= end:
                end = site.end
                yield from mutants_at(path, text, code, site, site in tests)


def with_switches(text: str, numbers: dict[Mutant, int]) -> str:
    """Every line keeps its number."""
    for site, mutants in groupby(sorted(numbers, reverse=True), lambda mutant: mutant.site):
        original = text[site.start : site.end]
        if site.is_statement:
            choices = "".join(f"if (mutant({numbers[m]})) {{ {m.replacement} }} else " for m in mutants)
            switched = f"{{ {choices}{{ {original} }} }}"
        else:
            choices = "".join(f"mutant({numbers[m]}) ? ({m.replacement}) : " for m in mutants)
            switched = f"({choices}({original}))"
        text = text[: site.start] + switched + text[site.end :]
    return text
