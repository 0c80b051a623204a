"""Failures that a user can act on. Each message is one sentence that names the cause."""


class CityFlowError(Exception):
    """A mistake in a command or a setting. Trying again unchanged cannot help."""


class BadData(CityFlowError):
    """A source file, or the rows built from it, cannot be stored as they are."""


class Transient(CityFlowError):
    """Something outside CityFlow is busy or out of reach, so a later try may succeed."""


class NotPublished(Transient):
    """The server does not offer the file, which is how it answers for a month that is still to come."""
