"""Backs up a gateway into one file, and restores it.

`archive` is the file's format, and `config_files` finds the files that a config names. `create` and
`restore` do the two jobs. `rewind` adjusts the restored state for what the gateway that is replaced
may have done after the backup.
"""
