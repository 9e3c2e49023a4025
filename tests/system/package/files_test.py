#!/usr/bin/env python3
"""Usage: files_test.py SOURCE BUILD VERSION

The man pages, the completion, the unit and the changelog agree with the programs, and the
manual's links resolve. It is not written in Criterion, since all that it does is compare texts.
"""

import functools
import os
import re
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

SOURCE, BUILD = (Path(path).resolve() for path in sys.argv[1:3])
VERSION = sys.argv[3]
DAEMON = BUILD / "efalnetd/efalnetd"
TOOL = BUILD / "tools/efalnetctl/efalnetctl"


def run(*words, **options):
    environment = {**os.environ, "LC_ALL": "C.UTF-8", "MANWIDTH": "2000"}
    environment.pop("LD_PRELOAD", None)  # meant for Criterion
    done = subprocess.run(words, capture_output=True, encoding="utf-8", env=environment, **options)
    assert done.returncode == 0 and not done.stderr, f"{words}: {done.stdout}{done.stderr}"
    return done.stdout


def squeeze(text):
    return " ".join(text.split())


@functools.cache
def page(name):
    """As a reader sees it. A warning from the formatter fails the test."""
    return squeeze(run("man", "--warnings", "--local-file", BUILD / "man" / name))


def commands():
    rows = run(TOOL, "--help").partition("\nOptions:")[0].splitlines()
    names = [re.split(r" +[A-Z]", row.strip())[0] for row in rows if row.startswith("  ")]
    assert "net show" in names and "ping" in names
    return names


def completions(*lines):
    """What the Tab key offers at the end of each line, in a folder with one file."""
    script = """
        source /usr/share/bash-completion/bash_completion; source "$1"; PATH=$2:$PATH
        compopt() { :; } # works only under a real Tab key
        for COMP_LINE in "${@:3}"; do
            read -ra COMP_WORDS <<<"$COMP_LINE"
            [[ $COMP_LINE != *' ' ]] || COMP_WORDS+=('')
            COMP_CWORD=$((${#COMP_WORDS[@]} - 1)) COMP_POINT=${#COMP_LINE} COMPREPLY=()
            read -ra registered < <(complete -p "${COMP_WORDS[0]}")
            "${registered[2]}" "${COMP_WORDS[0]}"
            echo "${COMPREPLY[*]}"
        done"""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "data").touch()
        path = f"{TOOL.parent}:{DAEMON.parent}"
        completion = SOURCE / "completion/efalnetctl"
        output = run("bash", "-c", script, "-", completion, path, *lines, cwd=folder)
    return [set(line.split()) for line in output.splitlines()]


class ManPages(unittest.TestCase):
    def assert_all_in(self, parts, text):
        self.assertEqual([part for part in parts if squeeze(part) not in text], [])

    def test_the_tool_has_every_line_of_every_help(self):
        for name in commands():
            lines = run(TOOL, *name.split(), "--help").removeprefix("Usage: ").splitlines()
            self.assert_all_in(lines, page("efalnetctl.1"))

    def test_the_daemon_has_every_option(self):
        lines = [line for line in run(DAEMON, "--help").splitlines() if line.startswith("  --")]
        self.assertGreater(len(lines), 3)
        self.assert_all_in(lines, page("efalnetd.8"))

    def test_the_api_describes_every_exported_function(self):
        symbols = run("nm", "--dynamic", "--defined-only", BUILD / "src/client/libefalnet.so")
        functions = re.findall(r" T (efalnet_\w+)", symbols)
        self.assertIn("efalnet_open", functions)
        for section in page("efalnet.3").split(" DECLARATIONS "):
            self.assert_all_in([f"{name}(" for name in functions], section)

    def test_the_configuration_has_every_key(self):
        keys = set()
        for source in (SOURCE / "src/config").glob("*.[ch]"):
            # The first list of a check has the keys that mean something here.
            lists = r"(?:CHECK_KEYS|value_check_keys)\([^;]*?WORDS\((?:\"[^\"]*\"|[^)\"])*"
            lists += r"|key_list (?:list|known) = [^;]*|key_list_add\(&list,[^;]*|COMMON_TUNABLES .*"
            for words in re.findall(lists, source.read_text()):
                keys.update(re.findall(r'"([^"]+)"', words))
        for source in (SOURCE / "src/lnd").glob("*/*.c"):
            for descriptor in re.findall(r"struct lnet_lnd \w+ = [^;]*", source.read_text()):
                keys.update(re.findall(r'\] = \{"(\w+)"', descriptor))
        self.assertLessEqual({"workers", "credits", "primary nid", "gateway", "memory_mib"}, keys)
        self.assertLessEqual({"admin_group", "nids", "accept", "conns_per_peer"}, keys)
        text = page("efalnetd.yaml.5")
        missing = [key for key in keys if not re.search(rf"\b{re.escape(key)}(?!\w)", text)]
        self.assertEqual(missing, [])

    def test_no_markdown_is_left(self):
        for name in "efalnetd.8", "efalnetd.yaml.5", "efalnet.3":
            prose = page(name).partition(" DECLARATIONS ")[0]
            self.assertEqual(re.findall(r".{20}(?:\]\(|`|\|---|## ).{20}", prose), [])


def prose_of(path):
    return re.sub(r"(?ms)^```.*?^```$", "", path.read_text(encoding="utf-8"))


def anchors(path):
    """As GitHub makes them from the headings."""
    titles = re.findall(r"(?m)^#+ (.*)", prose_of(path))
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


class Manual(unittest.TestCase):
    def test_every_relative_link_resolves(self):
        links = [
            (path, link)
            for path in [*SOURCE.glob("*.md"), *SOURCE.glob("docs/**/*.md")]
            for link in re.findall(r"\]\((?!\w+:)([^)]+)\)", prose_of(path))
        ]
        self.assertIn((SOURCE / "README.md", "docs/api.md"), links)
        for path, link in links:
            with self.subTest(page=str(path.relative_to(SOURCE)), link=link):
                name, _, anchor = link.partition("#")
                target = path.parent / name if name else path
                self.assertTrue(target.exists())
                if anchor:
                    self.assertIn(anchor, anchors(target))


class Completion(unittest.TestCase):
    def test_every_command_is_offered_word_by_word(self):
        expected = {}
        for words in (["efalnetctl", *name.split()] for name in commands()):
            for count in range(1, len(words)):
                expected.setdefault(" ".join(words[:count]) + " ", set()).add(words[count])
        self.assertEqual(dict(zip(expected, completions(*expected))), expected)

    def test_options_and_their_values(self):
        expected = {
            "efalnetctl pin": {"ping"},
            "efalnetctl --json --socket x conn s": {"show"},
            "efalnetctl --v": {"--version"},
            "efalnetctl put 0@lo --a": {"--ack"},
            "efalnetctl get 0@lo --a": set(),
            "efalnetctl put 0@lo --portal ": set(),
            "efalnetctl put 0@lo --ack ": {"data"},
            "efalnetctl doctor ": set(),
            "efalnetctl import --del ": {"data"},
            "efalnetctl trace -w ": {"data"},
            "efalnetctl peer add --prim": {"--prim_nid"},
            "efalnetctl --socket d": {"data"},
            "efalnetctl net show --verbose --ne": {"--net"},
            "efalnetctl nonsense $(false) --he": {"--help"},
            "efalnetd --c": {"--check", "--config"},
            "efalnetd --ver": {"--version"},
            "efalnetd --config ": {"data"},
        }
        self.assertEqual(dict(zip(expected, completions(*expected))), expected)


class Packaging(unittest.TestCase):
    def test_the_unit_is_exposed_no_more_than_promised(self):
        unit = BUILD / "systemd/efalnetd.service"
        report = run("systemd-analyze", "security", "--offline=true", "--threshold=25", unit)
        self.assertIn("Overall exposure", report)

    def test_the_package_has_the_project_s_version(self):
        self.assertEqual((SOURCE / "debian/changelog").read_text().split()[1], f"({VERSION})")
        self.assertIn(f"Version: {VERSION} ", squeeze((SOURCE / "rpm/efalnetd.spec").read_text()))


unittest.main(argv=sys.argv[:1])
