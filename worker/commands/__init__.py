"""One module for each command. They are imported on use, so that `--help` stays quick."""
