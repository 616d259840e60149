"""The one error that Tallyard raises for mistakes that its user can mend."""


class TallyardError(Exception):
    """Its message is one line that names the cause, the place and, if there is one, the remedy."""
