"""The command line that gives a report again."""

from kvsim.results.study import Study


def report_command(study: Study) -> str:
    return study.command(report="report.html")
