"""Self-contained HTML pages: about a release, a retest, and two releases side by side."""

from misstep.report.page import write_report

__all__ = ["write_report"]
