"""What is known of the sources of messages, from profiles and from their own descriptions.

- `profile_files` reads the profiles, which are the data files in `profiles/` and the user's own.
- `home_assistant`, `homie` and `zigbee2mqtt` parse descriptions, which `catalogue` keeps.
- `routes` works out from both what a topic carries, and `field_descriptions` what its fields are.
- `registry` has `Sources`, which the interpreter asks about each message.
"""
