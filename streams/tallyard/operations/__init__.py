"""What an operator runs against a deployment: setting its policy, and checking its health."""
