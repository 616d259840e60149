"""Events, commands, resources and settings: frozen values that validate themselves."""
