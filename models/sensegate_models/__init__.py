"""The four papers as numpy functions. Nothing here touches a network, a database or a clock."""
