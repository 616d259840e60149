"""Finds the estimator and the controller that a setting names."""

from tallyard.allocation.phases.usage.pressure import PressureController
from tallyard.ledger.usage.history import make_estimator
from tallyard.model.values import excerpt
from tallyard.oversubscription import (
    CONTROLLER_GROUP,
    ESTIMATOR_GROUP,
    Controller,
    Oversubscription,
)
from tallyard.plugins import load_extension

_BUILT_IN = {"estimator": ("none", "fixed", "usage"), "controller": ("pressure",)}


def missing_extension(setting: Oversubscription) -> str | None:
    """Says which estimator or controller the setting needs that is not installed."""
    for kind, group in (("estimator", ESTIMATOR_GROUP), ("controller", CONTROLLER_GROUP)):
        name = getattr(setting, kind)
        if name not in _BUILT_IN[kind] and load_extension(group, name) is None:
            choices = ", ".join(f"`{choice}`" for choice in _BUILT_IN[kind])
            return (
                f"the {kind} {excerpt(name)} is not installed: no package has that entry point "
                f"in the group {group}; built in: {choices}"
            )
    return None


def setting_problem(setting: Oversubscription) -> str | None:
    """The reason to reject the setting."""
    if missing := missing_extension(setting):
        return f"oversubscription: {missing}"
    try:
        make_estimator(setting)
        make_controller(setting)
    except ValueError as error:
        return f"oversubscription: {error}"
    return None


def make_controller(setting: Oversubscription) -> Controller | None:
    """The built-in one stands in for one that is not installed, so that owners stay protected."""
    if setting.estimator == "none":
        return None
    built_in = setting.controller in _BUILT_IN["controller"]
    factory = None if built_in else load_extension(CONTROLLER_GROUP, setting.controller)
    controller: Controller = (factory or PressureController)(setting)
    return controller
