"""Each command's `--help`."""

import importlib
import re
import shlex

import pytest

from kvsim.cli import COMMANDS, guides


@pytest.fixture(autouse=True)
def narrow_screen(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")


def options_of(name):
    module, function = COMMANDS[name][0].split(":")
    command = getattr(importlib.import_module(f"kvsim.cli.{module}"), function)
    return [*command.own, *command.passed.values()]


def explained(text):
    return {
        flag for line in re.findall(r"^  (-.*?)(?:  |$)", text, re.MULTILINE) for flag in re.findall(r"--[\w-]+", line)
    }


@pytest.mark.parametrize("name", COMMANDS)
def test_help_fits_two_screens_and_the_whole_has_every_flag(kvsim_cli, name):
    brief, whole = kvsim_cli(name, "--help"), kvsim_cli(name, "--help-all")
    assert (brief.code, whole.code) == (0, 0)
    assert len(brief.out.splitlines()) <= 52
    assert max(map(len, brief.out.splitlines())) <= 80
    assert explained(whole.out) >= {flag for option in options_of(name) for flag in option.flags}
    for option in options_of(name):
        assert option.flag in explained(brief.out) or f"\n  {option.group} " in brief.out


def test_a_command_without_a_guide_shows_the_everyday_flags(kvsim_cli, monkeypatch):
    monkeypatch.delitem(guides.GUIDES, "compare")
    shown = explained(kvsim_cli("compare", "-h").out)
    assert ({"--policy", "--gpu", "--format"} <= shown, "--watermark" in shown) == (True, False)


def test_help_on_a_group_or_a_flag(kvsim_cli):
    assert explained(kvsim_cli("compare", "--help", "Hints").out) == {"--hints", "--prefetch-s"}
    assert kvsim_cli("compare", "--help", "disk_latency").out.startswith("Lower tiers:\n  --disk-latency-ms MS")


@pytest.mark.parametrize("words", ["absent.jsonl --polcy lru --help", "--help absent.jsonl"])
def test_help_wins_over_the_rest_of_the_line(kvsim_cli, words):
    assert kvsim_cli("compare", *shlex.split(words)).out == kvsim_cli("compare", "--help").out


def test_an_unknown_flag_points_to_the_whole_list(kvsim_cli):
    assert "`kvsim compare --help-all` lists every flag" in kvsim_cli("compare", "--wibble").err
