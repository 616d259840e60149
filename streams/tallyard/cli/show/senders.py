"""What `sender` and `apply` say of ACLs."""

from tallyard.cli.show.parts import line
from tallyard.operations.senders import Access


def show_access(access: Access) -> None:
    if access.warning:
        line(f"Warning: {access.warning}.", "yellow")
    if access.commands:
        line("Kafka's ACLs are unchanged. These commands would change them:")
    for command in access.commands:
        print(f"  {command}")
