"""The phases of a round: the only code that emits commands and notes."""
