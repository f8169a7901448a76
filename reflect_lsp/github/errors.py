"""These errors say why a report was not posted."""


class SetupError(Exception):
    """A report, argument, variable or token is wrong. The message says what to correct."""


class GitHubError(Exception):
    """GitHub did not do what it was asked."""


class ForbiddenError(GitHubError):
    """The token lacks a permission."""


class NotFoundError(GitHubError):
    """The resource does not exist, or the token may not know that it does."""


class RejectedError(GitHubError):
    """GitHub understood the request, and refused its content."""


class UnavailableError(GitHubError):
    """No proper answer came, so a write may or may not have happened."""
