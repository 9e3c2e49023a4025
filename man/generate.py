#!/usr/bin/env python3
"""Usage: generate.py SCDOC TEMPLATE OUTPUT SOURCE...

Makes a man page from a template in scdoc's format. A line `; KIND NAME` in it stands for the
SOURCE with that file name, so that a page never restates what is written elsewhere:

    ; markdown NAME    a page of the manual
    ; header NAME      the declarations of a C header
    ; options NAME     the options in a program's --help
    ; commands NAME    every command of a program, from the --help of each
"""

import re
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

# Each piece is a paragraph, a list or the like, in scdoc's format.
Pieces = Iterator[str]


def escape(text: str) -> str:
    return re.sub(r"([\\*_+])", r"\\\1", text)


def bold(text: str) -> str:
    return f"*{escape(text)}*"


def line(text: str) -> str:
    """Empty emphasis keeps the first character from being read as a list, a table or a comment."""
    return text if re.match(r"[\w*]", text) else "**" + text


def literal(text: str) -> str:
    return "```\n" + text.strip("\n").replace("\\", "\\\\").replace("`", "\\`") + "\n```"


def definition(term: str, *paragraphs: str) -> str:
    return line(term) + "\n" + "\n\n".join("\t" + line(text) for text in paragraphs if text)


def link(match: re.Match[str]) -> str:
    text, page = match[1], match[2].partition("#")[0].removeprefix("../")
    return f"{text} ({page})" if page and page not in text else text


def inline(text: str) -> str:
    text = re.sub(r"\[([^][]+)\]\(([^() ]+)\)", link, " ".join(text.split()))
    parts = re.split(r"(`[^`]+`|\*\*[^*]+\*\*)", text)
    return "".join(
        bold(part.strip(part[0]).replace("`", "")) if index % 2 else escape(part)
        for index, part in enumerate(parts)
    )


def cells(row: str) -> list[str]:
    return [cell.strip().replace("\\|", "|") for cell in re.split(r"(?<!\\)\|", row)[1:-1]]


def table(rows: list[str]) -> Pieces:
    """A terminal is too narrow for the manual's tables, so each row becomes a definition."""
    titles = cells(rows[0])
    for row in rows[2:]:
        term, *details = cells(row)
        meaning = details.pop() if len(details) == 1 or titles[-1] == "Meaning" else ""
        facts = [f"{title}: {detail}" for title, detail in zip(titles[1:], details) if detail]
        yield definition(inline(term), inline(meaning), inline("; ".join(facts)))


def markdown_block(block: str) -> Pieces:
    if heading := re.fullmatch(r"(#+) (.*)", block):
        title = heading[2].replace("`", "")
        if len(heading[1]) > 1:
            yield f"# {title.upper()}" if len(heading[1]) == 2 else f"## {title}"
    elif block.startswith("    "):
        yield literal(re.sub(r"(?m)^    ", "", block))
    elif block.startswith("|"):
        yield from table(block.splitlines())
    elif block.startswith("- "):
        yield "\n".join("- " + inline(item) for item in re.split(r"(?m)^- ", block)[1:])
    else:
        yield from (line(inline(item)) for item in re.split(r"\n(?=\d+\. )", block))


def markdown(source: Path) -> Pieces:
    parts = re.split(r"(?ms)^```\w*\n(.*?)^```$", source.read_text(encoding="utf-8"))
    for index, part in enumerate(parts):
        if index % 2:
            yield literal(part)
            continue
        for block in re.split(r"\n{2,}", part):
            if block.strip():
                yield from markdown_block(block.strip("\n"))


def header(source: Path) -> Pieces:
    """What stands between the two guards for C++."""
    text = source.read_text(encoding="utf-8")
    yield literal(re.split(r"(?s)#ifdef __cplusplus.*?#endif", text)[1])


def help_of(program: Path, *words: str) -> str:
    return subprocess.check_output([program.absolute(), *words, "--help"], encoding="utf-8")


def options_in(text: str) -> dict[str, str]:
    """A line that is indented further goes on with the one above."""
    text = re.sub(r"\n {3,}", " ", text)
    return dict(re.findall(r"(?m)^  (--[\w-]+(?:, --[\w-]+)*(?: \[?[A-Z]\S*)?) *(.*)", text))


def options(program: Path) -> Pieces:
    for option, meaning in options_in(help_of(program)).items():
        yield definition(bold(option), escape(meaning))


def command(program: Path, name: str, common: dict[str, str]) -> Pieces:
    text = help_of(program, *name.split())
    usage, summary, *rest = text.splitlines()
    yield f"## {name}"
    yield bold(usage.removeprefix("Usage: "))
    yield line(escape(summary))
    for option, meaning in options_in(text).items():
        if common.get(option) != meaning:
            yield definition(bold(option), escape(meaning))
    yield from (line(escape(remark)) for remark in rest if remark[:1].strip())


def commands(program: Path) -> Pieces:
    text = help_of(program)
    for title, rows in re.findall(r"(?m)^(\w.*):\n((?:  [a-z].*\n)+)", text):
        yield f"# COMMANDS: {title.upper()}"
        for name in re.findall(r"(?m)^  (.*?) +[A-Z]", rows):
            yield from command(program, name, options_in(text))


KINDS: dict[str, Callable[[Path], Pieces]] = {
    "markdown": markdown,
    "header": header,
    "options": options,
    "commands": commands,
}


def main(scdoc: str, template: str, output: str, *paths: str) -> None:
    sources = {Path(path).name: Path(path) for path in paths}
    text = re.sub(
        rf"(?m)^; ({'|'.join(KINDS)}) (\S+)$",
        lambda match: "\n\n".join(KINDS[match[1]](sources[match[2]])),
        Path(template).read_text(encoding="utf-8"),
    )
    page = subprocess.check_output([scdoc], input=text, encoding="utf-8")
    # A hyphen at the end of a line would look like part of a path or a key.
    page = re.sub(r"(?m)^\.TH .*\n", r"\g<0>.nr HY 0\n.nh\n", page)
    Path(output).write_text(page, encoding="utf-8")


if __name__ == "__main__":
    main(*sys.argv[1:])
